// Backpropagation through time: a scan in the other direction, whose step redoes the forward step's
// cheap ops and then differentiates them.

#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "mlir/IR/IRMapping.h"
#include "passes/Training/Gradients/Backpropagation.h"

namespace dropforge {
namespace {

using Values = SmallVector<Value>;

class ScanGradient {
public:
  ScanGradient(ScanOp op, Backpropagation &outer)
      : op(op), outer(outer), graph(outer.graph), body(*op.getBody()), carried(op.getCarried()),
        steps(getShape(op.getResult(0)).front()), captured(getCapturedValues(op)) {
    // A value whose size may differ from step to step cannot be stacked.
    std::set<Dim> inner = getSymbolsBoundWithin(body);
    for (MatMulOp product : body.getOps<MatMulOp>())
      if (!dependsOnAny(getShape(product), inner) &&
          !dependsOnAny(getShape(product.getLhs()), inner))
        products.push_back(product);
    llvm::append_range(shared, llvm::make_filter_range(captured, [&](Value value) {
                         return outer.needs(value) && !isOnlyWeight(value);
                       }));
    for (MatMulOp product : products)
      if (outer.needs(product.getRhs()) && isOnlyWeight(product.getRhs()))
        weighted.push_back(product);
  }

  LogicalResult build() {
    Values sequences, initial;
    ScanOp forward = keepProducts();
    for (auto [argument, start, stack] :
         llvm::zip(body.getArguments(), op.getInitial(), forward.getResults())) {
      replayed.push_back(argument);
      sequences.push_back(shiftByOneStep(start, stack));
      initial.push_back(graph.splat(0, start));
    }
    llvm::append_range(replayed, body.getArguments().drop_front(carried));
    llvm::append_range(sequences, op.getSequences());
    llvm::append_range(replayed, products);
    llvm::append_range(sequences, forward.getResults().drop_front(op.getNumResults()));
    for (Value result : op.getResults())
      if (Value gradient = outer.get(result))
        sequences.push_back(gradient);

    ScanOp backward = graph.scan(initial, sequences, !op.getReverse(),
                                 std::bind_front(&ScanGradient::buildStep, this));
    if (hasFailed)
      return failure();
    sendOn(backward.getResults());
    op->replaceAllUsesWith(forward.getResults().take_front(op.getNumResults()));
    return success();
  }

private:
  /// A matrix that the steps only multiply by gets its gradient from one product, after them all.
  bool isOnlyWeight(Value value) const {
    return getRank(value) == 2 && llvm::is_contained(captured, value) &&
           llvm::all_of(value.getUses(), [&](OpOperand &use) {
             Operation *user = use.getOwner();
             return !op->isProperAncestor(user) ||
                    (llvm::is_contained(products, dyn_cast<MatMulOp>(user)) &&
                     use.getOperandNumber() == 1);
           });
  }

  /// A copy of the scan that also stacks its products, which are too dear to compute again.
  ScanOp keepProducts() {
    OpBuilder::InsertionGuard guard(graph.builder);
    graph.builder.setInsertionPoint(op);
    return graph.scan(op.getInitial(), op.getSequences(), op.getReverse(),
                      [&](ValueRange states, ValueRange items) {
                        IRMapping copies;
                        copies.map(body.getArguments(), llvm::concat<Value>(states, items));
                        for (Operation &member : body.without_terminator())
                          graph.builder.clone(member, copies);
                        Values kept = body.getTerminator()->getOperands();
                        llvm::append_range(kept, products);
                        return llvm::map_to_vector(
                            kept, [&](Value value) { return copies.lookupOrDefault(value); });
                      });
  }

  /// What each step started from.
  Value shiftByOneStep(Value start, Value stack) {
    Value first = graph.unsqueeze(start, 0);
    return op.getReverse() ? graph.narrow(graph.concat({stack, first}, 0), 0, 1, steps)
                           : graph.narrow(graph.concat({first, stack}, 0), 0, 0, steps);
  }

  /// Yields the gradients of the carried values, the sequences and the shared values, and then both
  /// factors of each weight's.
  Values buildStep(ValueRange gradients, ValueRange items) {
    IRMapping copies;
    copies.map(body.getArguments(), items);
    auto replay = llvm::map_to_vector(body.without_terminator(), [&](Operation &member) {
      return graph.builder.clone(member, copies);
    });
    Backpropagation inner(graph.builder);
    Values wanted = getWantedArguments();
    wanted.append(shared);
    for (Value value : llvm::concat<Value>(wanted, llvm::to_vector_of<Value>(weighted)))
      inner.addSource(copies.lookupOrDefault(value));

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
    for (MatMulOp product : weighted)
      yielded.append({copies.lookupOrDefault(product.getLhs()),
                      inner.getOrZeros(copies.lookup(product.getResult()))});
    for (auto [value, item] :
         llvm::drop_begin(llvm::zip(replayed, items), body.getNumArguments())) {
      copies.lookup(value).replaceAllUsesWith(item);
      llvm::replace(yielded, copies.lookup(value), item);
    }
    return yielded;
  }

  Values getWantedArguments() {
    return llvm::filter_to_vector(ValueRange(body.getArguments()), [&](Value argument) {
      size_t position = cast<BlockArgument>(argument).getArgNumber();
      return position < carried || outer.needs(op.getInputs()[position]);
    });
  }

  void sendOn(ValueRange stacks) {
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
    for (MatMulOp product : weighted) {
      Value lhs = *next++, dy = *next++;
      outer.add(product.getRhs(), buildWeightGradient(graph, lhs, product.getRhs(), dy));
    }
  }

  ScanOp op;
  Backpropagation &outer;
  GraphBuilder &graph;
  Block &body;
  size_t carried;
  Dim steps;
  Values captured;
  Values shared;   ///< What the body reads from outside and needs a gradient, less the weights.
  Values replayed; ///< The forward step's values that the backward step reads from sequences.
  SmallVector<MatMulOp> products, weighted;
  bool hasFailed = false;
};

LogicalResult propagateScan(ScanOp op, Backpropagation &backward) {
  return ScanGradient(op, backward).build();
}

/// Once a loop has ended, its number of steps is known. So it runs again as a scan, which keeps
/// what each step started from.
LogicalResult propagateWhile(WhileOp op, Backpropagation &backward) {
  if (op.getSizes().getDims().size() > 1)
    return op.emitError("it has no gradient, since the shape of a value that it carries or gives "
                        "depends on the run");
  GraphBuilder &graph = backward.graph;
  Value numbers = graph.iota(op.getFinals().getDims().front(), 0);
  ScanOp scan = graph.scan(
      op.getInputs(), numbers, /*reverse=*/false, [&](ValueRange states, ValueRange number) {
        auto sides = DimsAttr::get(op.getContext(), {op.getSizes().getDims().front(), 0});
        BindOp::create(graph.builder, graph.location, sides, number.front());
        IRMapping copies;
        copies.map(op.getBody()->getArguments(), states);
        for (Operation &member : op.getBody()->without_terminator())
          graph.builder.clone(member, copies);
        return llvm::map_to_vector(op.getBody()->getTerminator()->getOperands(),
                                   [&](Value value) { return copies.lookupOrDefault(value); });
      });
  Values results = scan.getResults();
  for (auto [result, initial] : llvm::zip(results, op.getInputs()))
    result = graph.lastStep(initial, result, /*reverse=*/false);
  for (auto [again, result] : llvm::zip(results, op.getResults()))
    if (Value gradient = backward.get(result))
      backward.add(again, gradient);
  return backward.run(llvm::to_vector(llvm::make_pointer_range(
      llvm::make_range(scan->getIterator(), graph.builder.getInsertionPoint()))));
}

} // namespace

static const RegisterGradient<ScanOp, propagateScan> scanGradient;
static const RegisterGradient<WhileOp, propagateWhile> whileGradient;

} // namespace dropforge
