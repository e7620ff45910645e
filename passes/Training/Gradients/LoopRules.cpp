// The gradient rules of loops: backpropagation through time.
//
// The gradient of a `df.scan` is a second scan in the opposite direction, which carries the
// gradients of the carried values. For the recurrence `h[t] = tanh(h[t-1] * W + x[t])`:
//
//   forward scan, t = 1..T              backward scan, t = T..1, carrying dh
//     p[t] = h[t-1] * W                   h = tanh(p[t] + x[t])
//     h[t] = tanh(p[t] + x[t])            dp[t] = (dh + dy[t]) * (1 - h^2)
//                                         dh = dp[t] * transpose(W)
//     stacks h and p                      stacks dp
//
//   after both:  dx = dp,  dW = sum over t of transpose(h[t-1]) * dp[t],  as one GEMM
//
// - A scan already stacks its carried values, so the state at the start of each iteration is known.
//   The backward body recomputes the forward body from it, and then differentiates that copy.
// - Matmuls are too expensive to recompute, so the forward scan is rebuilt to stack their results.
// - A matrix from outside that is only multiplied by is a *weight*. Its gradient is one large GEMM
//   after the loop, in place of a small one in each iteration.
// - Any other active value from outside gets a gradient in each iteration. Those are stacked, and
//   summed after the loop.
//
// A `df.while` stacks nothing that it carries, and its number of iterations is unknown until it
// ends. So its rule runs the loop again as a scan of that length, and differentiates the scan.

#include "dropforge/IR/Diagnostics.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "mlir/IR/IRMapping.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

using Values = SmallVector<Value>;

/// Builds the gradient of one scan. `outer` is the backpropagation of the block that holds it.
class ScanGradient {
public:
  ScanGradient(ScanOp op, Backpropagation &outer)
      : op(op), outer(outer), graph(outer.graph), body(*op.getBody()), carried(op.getCarried()),
        iterations(getShape(op.getResult(0)).front()), captured(getCapturedValues(op)) {
    // A matmul whose sizes may differ between iterations cannot be stacked, so it is recomputed.
    std::set<Dim> inner = getSymbolsBoundWithin(body);
    for (MatMulOp matmul : body.getOps<MatMulOp>())
      if (!dependsOnAny(getShape(matmul), inner) && !dependsOnAny(getShape(matmul.getLhs()), inner))
        stackedMatMuls.push_back(matmul);
    llvm::append_range(shared, llvm::make_filter_range(captured, [&](Value value) {
                         return outer.needs(value) && !isWeight(value);
                       }));
    for (MatMulOp matmul : stackedMatMuls)
      if (outer.needs(matmul.getRhs()) && isWeight(matmul.getRhs()))
        weightMatMuls.push_back(matmul);
  }

  LogicalResult build() {
    // The backward scan's sequences are, in order: the carried values at the start of each
    // iteration, the forward sequences, the stacked matmuls, and the gradients of the results.
    Values sequences, initial;
    ScanOp forward = buildForwardScan();
    for (auto [argument, start, stack] :
         llvm::zip(body.getArguments(), op.getInitial(), forward.getResults())) {
      replayed.push_back(argument);
      sequences.push_back(shiftByOneIteration(start, stack));
      initial.push_back(graph.splat(0, start));
    }
    llvm::append_range(replayed, body.getArguments().drop_front(carried));
    llvm::append_range(sequences, op.getSequences());
    llvm::append_range(replayed, stackedMatMuls);
    llvm::append_range(sequences, forward.getResults().drop_front(op.getNumResults()));
    for (Value result : op.getResults())
      if (Value gradient = outer.get(result))
        sequences.push_back(gradient);

    ScanOp backward = graph.scan(initial, sequences, !op.getReverse(),
                                 std::bind_front(&ScanGradient::buildBackwardBody, this));
    if (hasFailed)
      return failure();
    distributeGradients(backward.getResults());
    op->replaceAllUsesWith(forward.getResults().take_front(op.getNumResults()));
    return success();
  }

private:
  /// Whether `value` is a matrix from outside, which the body uses only as the right operand of
  /// stacked matmuls.
  bool isWeight(Value value) const {
    return getRank(value) == 2 && llvm::is_contained(captured, value) &&
           llvm::all_of(value.getUses(), [&](OpOperand &use) {
             Operation *user = use.getOwner();
             return !op->isProperAncestor(user) ||
                    (llvm::is_contained(stackedMatMuls, dyn_cast<MatMulOp>(user)) &&
                     use.getOperandNumber() == 1);
           });
  }

  /// Builds a copy of the forward scan that has a further result for each of `stackedMatMuls`.
  ScanOp buildForwardScan() {
    OpBuilder::InsertionGuard guard(graph.builder);
    graph.builder.setInsertionPoint(op);
    return graph.scan(op.getInitial(), op.getSequences(), op.getReverse(),
                      [&](ValueRange states, ValueRange items) {
                        mlir::IRMapping copies;
                        copies.map(body.getArguments(), llvm::concat<Value>(states, items));
                        for (Operation &member : body.without_terminator())
                          graph.builder.clone(member, copies);
                        Values kept = body.getTerminator()->getOperands();
                        llvm::append_range(kept, stackedMatMuls);
                        return llvm::map_to_vector(
                            kept, [&](Value value) { return copies.lookupOrDefault(value); });
                      });
  }

  /// Turns the `stack` of a carried value after each iteration into its value before each.
  Value shiftByOneIteration(Value start, Value stack) {
    Value first = graph.unsqueeze(start, 0);
    return op.getReverse() ? graph.narrow(graph.concat({stack, first}, 0), 0, 1, iterations)
                           : graph.narrow(graph.concat({first, stack}, 0), 0, 0, iterations);
  }

  /// Builds the backward scan's body. It yields the gradients of the carried values, of the active
  /// sequences and of `shared`. Then, for each of `weightMatMuls`, it yields the left operand and
  /// the result's gradient, from which `distributeGradients` computes the weight's gradient.
  Values buildBackwardBody(ValueRange gradients, ValueRange items) {
    mlir::IRMapping copies;
    copies.map(body.getArguments(), items);
    auto replay = llvm::map_to_vector(body.without_terminator(), [&](Operation &member) {
      return graph.builder.clone(member, copies);
    });
    Backpropagation inner(graph.builder);
    Values wanted = getWantedArguments();
    wanted.append(shared);
    for (Value value : llvm::concat<Value>(wanted, llvm::to_vector_of<Value>(weightMatMuls)))
      inner.addSource(copies.lookupOrDefault(value));

    // A yielded value gets a gradient from the next iteration if it is carried, and from outside
    // the loop if its stack is used there.
    ValueRange seeds = items.drop_front(replayed.size());
    for (auto [position, value, result] :
         llvm::enumerate(body.getTerminator()->getOperands(), op.getResults())) {
      if (position < carried && isFloat(value.getType()))
        inner.add(copies.lookupOrDefault(value), gradients[position]);
      if (outer.get(result)) {
        inner.add(copies.lookupOrDefault(value), seeds.front());
        seeds = seeds.drop_front();
      }
    }
    hasFailed = failed(inner.run(replay));

    Values yielded = llvm::map_to_vector(
        wanted, [&](Value value) { return inner.getOrZeros(copies.lookupOrDefault(value)); });
    for (MatMulOp matmul : weightMatMuls)
      yielded.append({copies.lookupOrDefault(matmul.getLhs()),
                      inner.getOrZeros(copies.lookup(matmul.getResult()))});
    // The copies of the matmuls were only needed to find their gradients. Their readers now take
    // the stacked results, which leaves the copies dead.
    for (auto [value, item] :
         llvm::drop_begin(llvm::zip(replayed, items), body.getNumArguments())) {
      copies.lookup(value).replaceAllUsesWith(item);
      llvm::replace(yielded, copies.lookup(value), item);
    }
    return yielded;
  }

  /// The body's arguments that need a gradient: all carried values, and the active sequences.
  Values getWantedArguments() {
    return llvm::filter_to_vector(ValueRange(body.getArguments()), [&](Value argument) {
      size_t position = cast<BlockArgument>(argument).getArgNumber();
      return position < carried || outer.needs(op.getInputs()[position]);
    });
  }

  /// Turns the backward scan's results into the gradients of what the forward scan reads.
  void distributeGradients(ValueRange stacks) {
    auto next = stacks.begin();
    for (Value argument : getWantedArguments()) {
      size_t position = cast<BlockArgument>(argument).getArgNumber();
      Value gradient = *next++;
      if (position < carried)
        gradient = graph.lastStep(graph.splat(0, argument), gradient, !op.getReverse());
      outer.send(op.getInputs()[position], [&] { return gradient; });
    }
    for (Value value : shared)
      outer.add(value, graph.squeeze(graph.reduce(ReduceKind::Sum, *next++, 0), 0));
    for (MatMulOp matmul : weightMatMuls) {
      Value lhs = *next++, dy = *next++;
      outer.add(matmul.getRhs(), buildWeightGradient(graph, lhs, matmul.getRhs(), dy));
    }
  }

  ScanOp op;
  Backpropagation &outer;
  GraphBuilder &graph;
  Block &body;
  size_t carried; ///< How many of the body's arguments are carried values.
  Dim iterations;
  Values captured; ///< The values from outside that the body reads.
  Values shared;   ///< The active ones among `captured`, except for the weights.
  Values replayed; ///< The forward body's values that the backward body reads from its sequences.
  SmallVector<MatMulOp> stackedMatMuls; ///< The matmuls whose results the forward scan stacks.
  SmallVector<MatMulOp> weightMatMuls;  ///< The stacked matmuls by an active weight.
  bool hasFailed = false;
};

LogicalResult propagateScan(ScanOp op, Backpropagation &backward) {
  return ScanGradient(op, backward).build();
}

/// Builds a scan that repeats the loop's iterations, and backpropagates through that. The carried
/// values must keep their shapes, since the scan stacks them.
LogicalResult propagateWhile(WhileOp op, Backpropagation &backward) {
  if (op.getSizes().getDims().size() > 1)
    return op.emitError() << DiagnosticCode::NotTrainable
                          << "it has no gradient, since the shape of a value that it carries or "
                             "gives depends on the run";
  GraphBuilder &graph = backward.graph;
  Value numbers = graph.iota(op.getFinals().getDims().front(), 0);
  ScanOp scan = graph.scan(
      op.getInputs(), numbers, /*reverse=*/false, [&](ValueRange states, ValueRange number) {
        // The body may use the symbol that counts the iterations, which a scan does not bind.
        auto sides = DimsAttr::get(op.getContext(), {op.getSizes().getDims().front(), 0});
        BindOp::create(graph.builder, graph.location, sides, number.front());
        mlir::IRMapping copies;
        copies.map(op.getBody()->getArguments(), states);
        for (Operation &member : op.getBody()->without_terminator())
          graph.builder.clone(member, copies);
        return llvm::map_to_vector(op.getBody()->getTerminator()->getOperands(),
                                   [&](Value value) { return copies.lookupOrDefault(value); });
      });
  Values results = scan.getResults();
  for (auto [result, initial] : llvm::zip(results, op.getInputs()))
    result = graph.lastStep(initial, result, /*reverse=*/false);
  for (auto [repeated, result] : llvm::zip(results, op.getResults()))
    if (Value gradient = backward.get(result))
      backward.add(repeated, gradient);
  return backward.run(llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(scan->getIterator(), graph.builder.getInsertionPoint()))));
}

} // namespace

static const RegisterGradient<ScanOp, propagateScan> scanGradient;
static const RegisterGradient<WhileOp, propagateWhile> whileGradient;

} // namespace dropforge
