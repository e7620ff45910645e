// The host code for `df.outlined_scan` and `df.outlined_while`. Each becomes a loop around the
// launches of its body, and what the loop carries is the addresses of the carried tensors.

#include "codegen/Host/RunFunction.h"
#include "dropforge/abi.h"

namespace dropforge {

/// Each result of a scan stacks one value from every iteration. The body writes straight into its
/// slice of each result, and reads a carried value from the slice that the iteration before wrote.
/// So nothing is copied. A value that is carried in place lives in its result from the start.
void RunBuilder::emit(OutlinedScanOp scan, Frame &frame) {
  auto body = functions.lookup<func::FuncOp>(scan.getStep());
  Values inputs = getAddresses(scan.getInputs(), frame), results = placeResults(scan, frame);
  Dim iterations = getShape(scan.getResults().back()).front();
  size_t carried = scan.getCarried(), unstacked = scan.getInPlace() ? carried : 0;
  for (OpResult result : scan.getResults().take_front(unstacked)) {
    size_t position = result.getResultNumber();
    Value initial = std::exchange(inputs[position], results[position]);
    auto written = dyn_cast<OpResult>(getViewedValue(scan.getInputs()[position]));
    if (!written || getPlace(written) != getPlace(result))
      code.callService(offsetof(DfServices, copy),
                       {results[position], initial, code.emitBytes(result)});
  }

  auto buildIteration = [&](OpBuilder &, Location, Value number, ValueRange previous) {
    if (scan.getReverse())
      number = arith::SubIOp::create(code, code.emit(iterations - 1), number);
    auto getSlice = [&](Value stack, Value item) {
      return code.advance(stack, arith::MulIOp::create(code, number, code.emitBytes(item)));
    };
    Values arguments = inputs;
    llvm::copy(previous, arguments.begin());
    for (size_t position : llvm::seq<size_t>(carried, inputs.size() - scan.getShared()))
      arguments[position] = getSlice(inputs[position], body.getArgument(position));
    Values outputs = emitBody(body, arguments, frame.slots.back(), [&](size_t position, Value) {
      return position < unstacked ? results[position]
                                  : getSlice(results[position], getReturned(body)[position]);
    });
    scf::YieldOp::create(code, ArrayRef(outputs).take_front(carried));
  };
  Value first = code.constant(0), end = code.emit(iterations);
  scf::ForOp::create(code, first, end, code.constant(1), ArrayRef(inputs).take_front(carried),
                     buildIteration);
}

/// The number of iterations is not known, so the body writes to blocks, and the results are copied
/// out of those after the loop. A carried value alternates between two blocks, so that an iteration
/// never overwrites its own input. A stacked value is appended to one block, which grows.
void RunBuilder::emit(OutlinedWhileOp loop, Frame &frame) {
  auto body = functions.lookup<func::FuncOp>(loop.getStep());
  Values inputs = getAddresses(loop.getInputs(), frame);
  size_t carried = inputs.size() - loop.getShared();
  // `sizes[0]` counts the iterations so far. The others are the carried values' sizes that change.
  ArrayRef<Dim> sizes = loop.getSizes().getDims();
  int64_t firstBlock = std::exchange(blockCount, blockCount + 2 * loop.getNumResults());
  auto getBlock = [&](size_t position) { return firstBlock + 2 * int64_t(position); };

  // Binds `sizes` for the next iteration. The next value of one may depend on the current value of
  // another, so all are computed before any is bound.
  auto bindSizes = [&](const Dim &count, ValueRange values) {
    Values next = {code.emit(count)};
    for (auto [argument, value] : llvm::zip(body.getArguments().take_front(carried), values))
      for (auto [symbol, size] : llvm::zip(getShape(argument), getShape(value)))
        if (llvm::is_contained(sizes, symbol))
          next.push_back(code.emit(size));
    for (auto [symbol, value] : llvm::zip_equal(sizes, next))
      code.bind(symbol, value);
  };
  auto placeOutput = [&](size_t position, Value buffer) {
    if (position < carried)
      return reserve(code.emit(getBlock(position) + mod(sizes[0], 2)), code.emitBytes(buffer));
    Value bytes = code.emitBytes(buffer);
    Value kept = arith::MulIOp::create(code, bytes, code.emit(sizes[0]));
    Value total = arith::AddIOp::create(code, kept, bytes);
    return code.advance(reserve(code.constant(getBlock(position)), total, kept), kept);
  };
  // The first carried value is the condition.
  auto test = [&](OpBuilder &, Location, ValueRange values) {
    Value condition = read(values[0], 1);
    scf::ConditionOp::create(
        code, arith::CmpIOp::create(code, arith::CmpIPredicate::ne, condition, code.constant(0)),
        values);
  };
  auto buildIteration = [&](OpBuilder &, Location, ValueRange previous) {
    Values arguments = inputs;
    llvm::copy(previous, arguments.begin());
    Values outputs = emitBody(body, arguments, frame.slots.back(), placeOutput);
    bindSizes(sizes[0] + 1, getReturned(body));
    scf::YieldOp::create(code, ArrayRef(outputs).take_front(carried));
  };
  bindSizes(0, loop.getInputs());
  ValueRange initial = ArrayRef(inputs).take_front(carried);
  Values last =
      scf::WhileOp::create(code, initial.getTypes(), initial, test, buildIteration).getResults();

  for (auto [symbol, size] : llvm::zip(loop.getFinals().getDims(), sizes))
    code.bind(symbol, code.emit(size));
  for (auto [position, result, address] :
       llvm::enumerate(loop.getResults(), placeResults(loop, frame))) {
    Value bytes = code.emitBytes(result);
    Value source = position < carried ? last[position]
                                      : reserve(code.constant(getBlock(position)), bytes, bytes);
    if (!result.use_empty())
      code.callService(offsetof(DfServices, copy), {address, source, bytes});
  }
}

} // namespace dropforge
