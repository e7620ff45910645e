// The span of keys that a row of an attention's scores can see, as `df.visible_keys` computes it.

#ifndef DROPFORGE_CODEGEN_SCHEDULES_ATTENTION_SPANS_H
#define DROPFORGE_CODEGEN_SCHEDULES_ATTENTION_SPANS_H

#include "codegen/Builder/KernelBuilder.h"
#include "dropforge/IR/Ops/Attention.h"

#include <array>

namespace dropforge {

/// The positions in the last axis of a `df.visible_keys`.
enum SpanField : uint8_t { SpanBegin, SpanEnd, SpanHasBias, SpanIsSoft };

/// A key is hidden if its bias is this far below the greatest of its row. The usual -10000 is.
constexpr double softHidingGap = 9000;
/// No score can make up for a gap as large as this.
constexpr double hardHidingGap = 1e30;

/// One row of the scores.
struct ScoreRow {
  Shape getIndex(const Dim &key) const { return {batch, head, query, key}; }

  Dim batch, head, query;
};

/// A span is four reductions over its row, in `i64`: the first visible key, the end of them, the
/// number of those that have no bias, and whether any key is softly hidden.
constexpr std::array spanReductions = {BinaryKind::Min, BinaryKind::Max, BinaryKind::Add,
                                       BinaryKind::Or};

/// The values from which those reductions start, as vectors of `lanes`.
Values startSpan(KernelBuilder &builder, VisibleKeysOp op, int64_t lanes);
/// The terms that some keys add to them, given the row's `greatest` bias.
Values emitSpanTerms(KernelBuilder &builder, VisibleKeysOp op, const ScoreRow &row, const Dim &key,
                     const Lanes &lanes, Value greatest);
/// Stores the span of row `number`, from its `totals`, which are vectors of one.
void storeSpan(KernelBuilder &builder, const Dim &number, Values totals);

} // namespace dropforge

#endif
