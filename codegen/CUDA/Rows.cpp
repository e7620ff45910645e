// A GPU's passes over a row, which a team of threads makes together.

#include "codegen/CUDA/Team.h"
#include "codegen/Schedules/RowPasses.h"

#include <map>

namespace dropforge {
namespace {

class TeamRow : public RowPasses {
public:
  TeamRow(const Team &team, Operation *op, int64_t width)
      : RowPasses(team.builder, op, team.item), team(team), lanes(builder.makeLanes(width)),
        vectors(floorDiv(shape.back(), width)) {}

  Value computeFirstOperand(const Dim &position, const Lanes &own) final {
    return readFirstOperand(position, own);
  }
  Value reduce(BinaryKind kind, RowFunction element) final {
    return team.combine(math, kind, math.combineLanes(kind, accumulate(kind, element)));
  }

protected:
  /// Combines this member's vectors, lane by lane.
  virtual Value accumulate(BinaryKind kind, RowFunction element) = 0;

  Mean computeMean(RowFunction element) final {
    Value sum = reduce(BinaryKind::Add, element);
    return {math.div(sum, math.fromIndices(builder.emit(shape.back(), Lanes())))};
  }
  Dim getPosition(const Dim &vector) const { return vector * lanes.count + lanes.lane; }
  Values computeResults(const Dim &position, RowFunction element) {
    ElementEmitter elements(builder, lanes);
    elements.define(op->getResult(0), element(position, lanes));
    return elements.computeResults(getIndex(position), shape);
  }
  void store(ValueRange results, const Dim &position) {
    ElementEmitter(builder, lanes).store(results, start + position);
  }

  const Team &team;
  Lanes lanes;
  Dim vectors; ///< In the whole row.
};

/// A row that is read from memory once, and then stays in the members' registers. The passes are
/// unrolled, and have no branches.
class RegisterRow final : public TeamRow {
public:
  RegisterRow(const Team &team, Operation *op, int64_t width) : TeamRow(team, op, width) {
    for (int64_t first = 0; first < vectors.getConstantTerm(); first += team.size) {
      // A member that is past the end reads the last vector, and its results are dropped.
      Dim wanted = first + team.member;
      Value exists = builder.isLess(wanted, vectors);
      slots.push_back(
          {getPosition(team.builder.select(exists, wanted, vectors - 1, vectors)), exists});
    }
    // All loads come first, so that they are in flight together.
    for (unsigned operand : llvm::seq(op->getNumOperands()))
      for (const Slot &slot : slots)
        operands[operand][slot.position] = emitOperand(operand, slot.position, lanes);
  }

  Value readFirstOperand(const Dim &position, const Lanes &) override {
    return operands[0].at(position);
  }
  Value readSecondOperand(const Dim &position, const Lanes &) override {
    return operands[1].at(position);
  }
  Value save(Value vector, const Dim &position, const Lanes &) override {
    return saved[position] = vector;
  }
  Value readSaved(const Dim &position, const Lanes &, RowFunction) override {
    return saved.at(position);
  }

  void storeResults(RowFunction element) override {
    auto results = llvm::map_to_vector<4>(
        slots, [&](const Slot &slot) { return computeResults(slot.position, element); });
    builder.when(team.isNeeded, [&] {
      for (auto [slot, own] : llvm::zip(slots, results))
        builder.when(slot.exists, [&] { store(own, slot.position); });
    });
  }

private:
  Value accumulate(BinaryKind kind, RowFunction element) override {
    Value total;
    for (const Slot &slot : slots) {
      Value term =
          math.select(slot.exists, element(slot.position, lanes), math.identity(kind, lanes.count));
      total = total ? math.binary(kind, total, term) : term;
    }
    return total;
  }

  /// One of this member's vectors.
  struct Slot {
    Dim position;
    Value exists;
  };
  SmallVector<Slot> slots;
  std::array<std::map<Dim, Value>, 2> operands; ///< By position, as is `saved`.
  std::map<Dim, Value> saved;
};

/// A row of symbolic length, or a very long one. Each pass reads it again, from the cache.
class StreamedRow final : public TeamRow {
public:
  using TeamRow::TeamRow;

  Value readFirstOperand(const Dim &position, const Lanes &) override {
    return emitOperand(0, position, lanes);
  }
  Value readSecondOperand(const Dim &position, const Lanes &) override {
    return emitOperand(1, position, lanes);
  }
  Value save(Value vector, const Dim &, const Lanes &) override { return vector; }
  Value readSaved(const Dim &position, const Lanes &, RowFunction recompute) override {
    return recompute(position, lanes);
  }

  void storeResults(RowFunction element) override {
    builder.when(team.isNeeded, [&] {
      team.builder.loopBatches(
          team.share(vectors), getBatch(), {},
          [&](const Dim &vector) { return computeResults(getPosition(vector), element); },
          [&](const Dim &vector, ValueRange results, ValueRange) {
            store(results, getPosition(vector));
            return Values();
          });
    });
  }

private:
  Value accumulate(BinaryKind kind, RowFunction element) override {
    return team.builder.accumulate(
        team.share(vectors), getBatch(), math, kind, math.identity(kind, lanes.count),
        [&](const Dim &vector) { return element(getPosition(vector), lanes); });
  }
  int64_t getBatch() const { return lanes.count > 2 ? 2 : 4; }
};

} // namespace

void GpuBuilder::forEachRow(Operation *op, function_ref<void(RowPasses &)> body) {
  constexpr int64_t elementsPerMember = 16, maxSlots = 16;
  Shape shape = getShape(op->getResult(0));
  Dim length = shape.pop_back_val();
  int64_t width = chooseWidth(length);
  Dim vectors = floorDiv(length, width);
  bool fitsRegisters = length.isStatic() && isKnownLessOrEqual(length, Gpu::maxRegisterRow) &&
                       isKnownLessOrEqual(vectors, maxSlots * Gpu::maxBlockThreads);
  auto emitRow = [&](RowPasses &&row) { body(row); };
  forEachTeam(*this, product(shape), vectors, std::min<int64_t>(elementsPerMember / width, 8),
              [&](const Team &team) {
                fitsRegisters ? emitRow(RegisterRow(team, op, width))
                              : emitRow(StreamedRow(team, op, width));
              });
}

} // namespace dropforge
