#include "passes/Training/ConditionalParameters.h"

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Elementwise.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {
namespace {

/// For the body of each `df.while`, how many times it has run in all.
using IterationCounts = llvm::MapVector<Block *, Value>;

/// Replaces `loop` with one that has a further result for each of the scalar `values` of its body,
/// stacked over the iterations. Returns the new loop.
Operation *addStackedResults(Operation *loop, ValueRange values) {
  auto whileOp = dyn_cast<WhileOp>(loop);
  Dim iterations =
      whileOp ? whileOp.getFinals().getDims().front() : getShape(loop->getResult(0)).front();
  Operation *yield = loop->getRegion(0).front().getTerminator();
  yield->insertOperands(yield->getNumOperands(), values);
  mlir::OperationState state(loop->getLoc(), loop->getName(), loop->getOperands(),
                             loop->getResultTypes(), loop->getAttrs());
  for (Value value : values)
    state.addTypes(getTensorType(iterations, getElementType(value)));
  state.addRegion()->takeBody(loop->getRegion(0));
  Operation *wider = OpBuilder(loop).create(state);
  loop->replaceAllUsesWith(wider->getResults().drop_back(values.size()));
  loop->erase();
  return wider;
}

/// Counts the iterations of each `df.while` in `block`, as `i64` scalars at the block's end. The
/// count of a nested loop leaves the loop around it as a stacked result, which is then summed.
IterationCounts countIterations(Block &block) {
  auto builder = OpBuilder::atBlockTerminator(&block);
  IterationCounts counts;
  for (Operation &op : llvm::make_early_inc_range(block)) {
    if (!isa<WhileOp, ScanOp>(op))
      continue;
    GraphBuilder graph(builder, op.getLoc());
    if (auto loop = dyn_cast<WhileOp>(op))
      counts[loop.getBody()] = graph.size(loop.getFinals().getDims().front(), builder.getI64Type());
    IterationCounts nested = countIterations(op.getRegion(0).front());
    if (nested.empty())
      continue;
    Operation *wider = addStackedResults(&op, llvm::to_vector(nested.values()));
    for (auto [body, stack] :
         llvm::zip(nested.keys(), wider->getResults().take_back(nested.size())))
      counts[body] = graph.reduceAll(ReduceKind::Sum, stack);
  }
  return counts;
}

/// The body of the innermost `df.while` that holds `use`, but not the value's definition.
Block *findEnteredBody(OpOperand &use) {
  for (Block *block = use.getOwner()->getBlock(); block != use.get().getParentBlock();
       block = block->getParentOp()->getBlock())
    if (isa<WhileOp>(block->getParentOp()))
      return block;
  return nullptr;
}

/// A backward dataflow analysis that gives each value the condition under which a gradient from the
/// loss reaches it. A null condition stands for never.
class Reachability {
public:
  /// The caller chooses how conditions are represented. `always` is the one that always holds.
  /// `whenEntered(c, body)` builds "c, and the body has run", and `either` builds a disjunction.
  Reachability(Block &body, Value always, function_ref<Value(Value, Block *)> whenEntered,
               function_ref<Value(Value, Value)> either)
      : always(always), whenEntered(whenEntered), either(either) {
    conditions[body.getTerminator()->getOperand(0)] = always;
    visit(body);
  }

  /// The condition under which a gradient reaches any of the `values`.
  Value get(ValueRange values) const {
    Value any;
    for (Value value : values)
      any = join(any, conditions.lookup(value));
    return any;
  }

private:
  Value join(Value lhs, Value rhs) const {
    if (!lhs || !rhs || lhs == rhs)
      return lhs ? lhs : rhs;
    return lhs == always || rhs == always ? always : either(lhs, rhs);
  }

  void visit(Block &block) {
    for (Operation &op : llvm::reverse(block.without_terminator())) {
      Value condition = isa<DetachOp>(op) ? nullptr : get(op.getResults());
      if (!condition)
        continue;
      for (Region &region : op.getRegions()) {
        sendToOperands(region.front().getTerminator(), condition);
        visit(region.front());
      }
      sendToOperands(&op, condition);
    }
  }

  void sendToOperands(Operation *op, Value condition) {
    for (OpOperand &use : op->getOpOperands())
      if (isGraphTensor(use.get().getType()) && isFloat(use.get().getType())) {
        Block *entered = findEnteredBody(use);
        Value joined = join(conditions.lookup(use.get()),
                            entered ? whenEntered(condition, entered) : condition);
        conditions[use.get()] = joined;
      }
  }

  Value always;
  function_ref<Value(Value, Block *)> whenEntered;
  function_ref<Value(Value, Value)> either;
  DenseMap<Value, Value> conditions;
};

} // namespace

void addConditionalResults(func::FuncOp function) {
  Block &body = function.front();
  DenseMap<StateAttr, SmallVector<Value>> reads;
  for (ReadOp read : body.getOps<ReadOp>())
    reads[read.getState()].push_back(read);
  auto builder = OpBuilder::atBlockTerminator(&body);
  GraphBuilder graph(builder, getNodeLocation(function.getContext(), "loss", "participation"));

  // Counting iterations changes the loops. So a first sweep, in which one placeholder stands for
  // all conditions, finds out whether the model has any conditional parameter.
  Value always = graph.scalar(1, builder.getI1Type()),
        sometimes = graph.scalar(0, builder.getI1Type());
  auto giveSometimes = [&](auto...) { return sometimes; };
  Reachability rough(body, always, giveSometimes, giveSometimes);
  auto conditional = llvm::filter_to_vector(
      getParameters(function->getParentOfType<ModuleOp>()), [&](VariableOp parameter) {
        return rough.get(reads[parameter.getState(Role::Value)]) == sometimes;
      });
  if (conditional.empty())
    return;

  IterationCounts counts = countIterations(body);
  auto whenEntered = [&](Value condition, Block *entered) {
    return graph.both(graph.compare(Predicate::Ne, counts.lookup(entered), 0), condition);
  };
  auto either = [&](Value lhs, Value rhs) { return graph.binary(BinaryKind::Or, lhs, rhs); };
  Reachability exact(body, always, whenEntered, either);
  SmallVector<Result> results = getResults(function);
  // The new results go directly after the loss, since those that write state must come last.
  for (size_t position = 1; VariableOp parameter : conditional) {
    Value hasGradient = exact.get(reads[parameter.getState(Role::Value)]);
    results.insert(
        results.begin() + position++,
        Result::named(graph.cast(hasGradient, builder.getF64Type()), parameter.getName()));
  }
  setResults(function, results);
}

DenseSet<StringRef> findConditionalParameters(func::FuncOp function) {
  DenseSet<StringRef> names;
  for (SmallVector<Result> results = getResults(function);
       const Result &result : llvm::drop_begin(results))
    if (!result.getState())
      names.insert(result.getName());
  return names;
}

} // namespace dropforge
