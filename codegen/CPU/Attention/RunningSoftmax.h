// The running softmax of FlashAttention, which takes a row's scores one block at a time.
//
// A row keeps the greatest score so far, the sum of `exp(score - greatest)`, and the values
// weighted by those exponentials. When a block raises the greatest score, the other two are
// multiplied by `exp(old - new)`. Dividing the weighted values by the sum at the end gives the
// exact result.

#ifndef DROPFORGE_CODEGEN_CPU_ATTENTION_RUNNINGSOFTMAX_H
#define DROPFORGE_CODEGEN_CPU_ATTENTION_RUNNINGSOFTMAX_H

#include "codegen/CPU/Attention/AttentionTiles.h"

namespace dropforge {

class RunningSoftmax {
public:
  RunningSoftmax(AttentionTiles &tiles, int64_t rows, int64_t valueSize);

  /// Starts a row with one score that has no value, given as a vector of one. Minus infinity stands
  /// for none.
  void begin(const Dim &row, Value sink);
  /// Takes in the `vectors` of `rows` rows of `scores`, which belong to the rows from `first` on,
  /// and replaces them with their exponentials. The caller adds those times the values to
  /// `weighted`.
  void update(const Dim &first, int64_t rows, const StackMatrix &scores, const Range &vectors);
  /// The row's greatest score and its sum, as vectors of one.
  std::pair<Value, Value> getStatistics(const Dim &row);

  const StackMatrix weighted;

private:
  AttentionTiles &tiles;
  KernelBuilder &builder;
  Arithmetic &math;
  /// A vector for each row. The maximum is the same in all lanes, and the sum is spread over them.
  const StackMatrix maxima, sums;
};

} // namespace dropforge

#endif
