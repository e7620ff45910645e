// A CPU's passes over a row, which stays in the cache from one to the next.
//
// A row may be too long for the stack. So values that a later pass needs are *saved* in the row's
// place in the kernel's first result, until the last pass overwrites them.

#include "codegen/CPU/CpuBuilder.h"
#include "codegen/CPU/RowVectors.h"

namespace dropforge {
namespace {

class CachedRow final : public RowPasses {
public:
  CachedRow(KernelBuilder &builder, Operation *op, const Dim &number)
      : RowPasses(builder, op, number), width(chooseRowWidth(builder, op->getResult(0))),
        saved(builder.getResults()[0].second), firstOperand(builder.getBuffer(op->getOperand(0))) {}

  /// If a prologue computes the operand, it is saved, so that the prologue runs only once.
  Value computeFirstOperand(const Dim &position, const Lanes &lanes) override {
    Value x = emitOperand(0, position, lanes);
    return firstOperand ? x : save(x, position, lanes);
  }
  Value readFirstOperand(const Dim &position, const Lanes &lanes) override {
    return load(firstOperand ? firstOperand : saved, position, lanes);
  }
  Value readSecondOperand(const Dim &position, const Lanes &lanes) override {
    return emitOperand(1, position, lanes);
  }
  Value save(Value vector, const Dim &position, const Lanes &lanes) override {
    builder.store(math.toStorage(vector), saved, start + position, lanes);
    return vector;
  }
  Value readSaved(const Dim &position, const Lanes &lanes, RowFunction) override {
    return load(saved, position, lanes);
  }

  Value reduce(BinaryKind kind, RowFunction element) override {
    return kind == BinaryKind::Add ? narrow(computeWideSum(element))
                                   : reduceRange(kind, 0, shape.back(), element);
  }

  void storeResults(RowFunction element) override {
    builder.loopVectors(shape.back(), width, [&](const Dim &position, const Lanes &lanes) {
      ElementEmitter(builder, lanes).storeResults(op, getIndex(position), element(position, lanes));
    });
  }

private:
  Mean computeMean(RowFunction element) override {
    Arithmetic wide(builder, getSumType());
    Value sum = computeWideSum(element);
    Value mean = wide.div(sum, wide.fromIndices(builder.emit(shape.back(), Lanes())));
    Value rounded = narrow(mean);
    if (rounded == mean)
      return {mean};
    return {rounded, narrow(wide.sub(mean, math.cast(rounded, getSumType())))};
  }

  /// The row's sum, in `getSumType()`. A long row is added up block by block, and the blocks' sums
  /// in `f64`. The error then does not grow with the row's length, and the inner loop still runs at
  /// the speed of `f32`.
  Value computeWideSum(RowFunction element) {
    if (isShort())
      return reduceRange(BinaryKind::Add, 0, shape.back(), element);
    Arithmetic wide(builder, getSumType());
    auto add = [&](Value total, const Dim &first, const Dim &size) {
      return wide.add(total,
                      math.cast(reduceRange(BinaryKind::Add, first, size, element), getSumType()));
    };
    int64_t length = getBlockLength();
    Dim blocks = floorDiv(shape.back(), length);
    Value total = builder.loopCarrying(0, blocks, blocks, wide.splat(0, 1),
                                       [&](const Dim &block, ValueRange sum) {
                                         return Values{add(sum[0], block * length, length)};
                                       })[0];
    return add(total, builder.let(blocks) * length, shape.back() - blocks * length);
  }

  /// Reduces `size` elements from `first` on, in the op's own type.
  Value reduceRange(BinaryKind kind, const Dim &first, const Dim &size, RowFunction element) {
    auto shifted = [&](const Dim &position, const Lanes &lanes) {
      return element(first + position, lanes);
    };
    return math.combineLanes(
        kind, accumulateRow(builder, math, kind, size, math.identity(kind, width), shifted));
  }

  /// Each lane adds 64 terms in a block, which is too few for the rounding error to matter.
  int64_t getBlockLength() const { return 64 * width; }
  bool isShort() const { return isKnownLessOrEqual(shape.back(), 2 * getBlockLength()); }
  Type getSumType() const { return isShort() ? math.getRegisterType() : builder.getF64Type(); }
  /// Casts from `getSumType()` to the register type.
  Value narrow(Value sum) {
    return Arithmetic(builder, getSumType()).cast(sum, math.getRegisterType());
  }
  Value load(Value buffer, const Dim &position, const Lanes &lanes) {
    return math.fromStorage(builder.load(buffer, start + position, lanes));
  }

  int64_t width;
  Value saved;        ///< The buffer of the kernel's first result.
  Value firstOperand; ///< Its buffer, or null if a prologue computes it.
};

} // namespace

void CpuBuilder::forEachRow(Operation *op, function_ref<void(RowPasses &)> body) {
  Shape shape = getShape(op->getResult(0));
  // A row takes about three passes, so a task gets a third of the usual number of elements.
  distribute(product(ArrayRef(shape).drop_back()),
             floorDiv(Target::elementsPerTask / 3, max(shape.back(), 1)), [&](const Dim &number) {
               CachedRow row(*this, op, number);
               body(row);
             });
}

} // namespace dropforge
