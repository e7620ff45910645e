// Computes a large vocabulary's logits, their softmax and their gradient a chunk of rows at a time.
//
// A *wide* tensor has a row for each token and a column for each class. The ops that touch the wide
// tensors around one softmax treat each row on its own, so they can move into a loop over chunks:
//
//   for each chunk of rows
//     logits = hidden x W                   the rows that come in are sequences of the scan
//     terms = pick(log_softmax(logits))     the rows that go out are stacked
//     dHidden = dLogits x transpose(W)
//     dW += transpose(hidden) x dLogits     a sum over the rows is carried
//
// The loop holds both passes. That works since the loss's gradient for each term depends on the
// number of terms, and not on their values.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Conv.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/MatMul.h"
#include "dropforge/IR/Ops/Reduce.h"
#include "dropforge/IR/Ops/Shapes.h"
#include "dropforge/IR/Ops/Softmax.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"
#include "passes/Remarks.h"
#include "llvm/ADT/MapVector.h"

namespace dropforge {

#define GEN_PASS_DEF_CHUNKLOGITS
#include "dropforge/Passes/Training.h.inc"

namespace {

/// The ops that touch the wide tensors around one softmax.
class Head {
public:
  explicit Head(SoftmaxOp softmax)
      : rows(product(ArrayRef(getShape(softmax)).drop_back())), classes(getShape(softmax).back()) {
    ops.insert(softmax);
  }

  /// Finds the ops, and those that must follow the loop. Says what prevents a loop, if anything.
  std::optional<std::string> collect() {
    for (size_t next = 0; next < ops.size(); ++next) {
      Operation *op = ops[next];
      for (Value operand : getRowOperands(op))
        if (Operation *producer = operand.getDefiningOp();
            isWide(operand) && producer && keepsRows(producer))
          ops.insert(producer);
      if (!sumsRows(op) && isWide(op->getResult(0)))
        for (OpOperand &use : op->getUses()) {
          Operation *reader = use.getOwner();
          if (reader->getBlock() != op->getBlock() || !(keepsRows(reader) || sumsRows(reader)) ||
              use.getOperandNumber() >= getRowOperands(reader).size())
            return (isa<func::ReturnOp>(reader) ? "the result" : describeNode(reader)) +
                   " needs all rows at once";
          ops.insert(reader);
        }
    }
    if (llvm::none_of(ops, llvm::IsaPred<MatMulOp, BlockMatMulOp>))
      return "they do not come straight from a matmul";
    auto sorted = ops.takeVector();
    llvm::sort(sorted, std::mem_fn(&Operation::isBeforeInBlock));
    ops.insert_range(sorted);
    if (llvm::all_of(ops, [&](Operation *op) { return sumsRows(op) || isWide(op->getResult(0)); }))
      return "no loss is taken of each row";
    return findFollowers();
  }

  bool isWide(Value value) const { return hasRows(value) && getShape(value).back() == classes; }

  /// Whether the op adds up all rows, as the gradients of a matrix and of a bias do.
  bool sumsRows(Operation *op) const {
    if (auto gradient = dyn_cast<FilterGradientOp>(op))
      return gradient.getWindow().getTapCount() == 1 && gradient.getGroups() == 1 &&
             getShape(gradient)[0] == 1 && llvm::all_of(op->getOperands(), [&](Value operand) {
               return getRank(operand) == 3 && hasRows(operand);
             });
    auto reduce = dyn_cast<ReduceOp>(op);
    return reduce && reduce.getKind() == ReduceKind::Sum && getShape(reduce).back() == classes &&
           getElementCount(reduce) == classes;
  }

  /// The operands that have a row for each token. The others are weights.
  static mlir::OperandRange getRowOperands(Operation *op) {
    return isa<MatMulOp, BlockMatMulOp>(op) ? op->getOperands().take_front(1) : op->getOperands();
  }

  Dim rows, classes;
  SetVector<Operation *> ops; ///< In program order.
  /// The other ops between the first and the last of those that need one of their results.
  SetVector<Operation *> followers;

private:
  bool hasRows(Value value) const {
    return isGraphTensor(value.getType()) && getRank(value) > 1 &&
           product(ArrayRef(getShape(value)).drop_back()) == rows;
  }

  /// Whether each row of the op's result depends only on the same row of its operands.
  bool keepsRows(Operation *op) const {
    if (op->getNumResults() != 1 || !hasRows(op->getResult(0)))
      return false;
    if (isa<MatMulOp, BlockMatMulOp>(op))
      return getRank(op->getOperand(1)) == 2 &&
             getElementType(op->getOperand(0)) == getElementType(op->getResult(0));
    if (auto reduce = dyn_cast<ReduceOp>(op))
      return reduce.getAxes() == ArrayRef(getRank(reduce) - 1);
    auto fusible = dyn_cast<FusibleOpInterface>(op);
    return (isa<SoftmaxOp, SoftmaxGradientOp>(op) ||
            (fusible && !isa<LeadingOpInterface>(op) && isPure(op) &&
             fusible.getFusionPattern() == FusionPattern::Elementwise)) &&
           llvm::all_of(op->getOperands(), [&](Value operand) { return isWide(operand); });
  }

  std::optional<std::string> findFollowers() {
    for (Operation *op = ops.front(); op != ops.back()->getNextNode(); op = op->getNextNode()) {
      auto comesFrom = [&](const SetVector<Operation *> &set) {
        auto isIn = [&](Value value) { return set.contains(value.getDefiningOp()); };
        return llvm::any_of(op->getOperands(), isIn) || llvm::any_of(getCapturedValues(op), isIn);
      };
      auto isFinalSum = [&](Value value) {
        return ops.contains(value.getDefiningOp()) && sumsRows(value.getDefiningOp());
      };
      if (ops.contains(op) && (comesFrom(followers) || llvm::any_of(op->getOperands(), isFinalSum)))
        return "their gradient depends on the loss of the whole batch";
      if (!ops.contains(op) && (comesFrom(ops) || comesFrom(followers))) {
        if (isa<BindOp, WhileOp>(op))
          return describeNode(op) + " takes a size from them";
        followers.insert(op);
      }
    }
    return std::nullopt;
  }
};

/// Moves the ops of a `Head` into a scan.
class ChunkLoop {
public:
  ChunkLoop(const Head &head, int64_t mostRows)
      : head(head), builder(head.ops.back()), graph(builder, head.ops.front()->getLoc()),
        chunks(max(ceilDiv(head.rows, mostRows), 1)), chunkRows(ceilDiv(head.rows, chunks)) {}

  void build() {
    SmallVector<Value> sums, stacked, zeros;
    for (Operation *op : head.ops) {
      Value result = op->getResult(0);
      for (Value operand : Head::getRowOperands(op))
        if (!head.ops.contains(operand.getDefiningOp()))
          addInput(operand);
      if (head.sumsRows(op)) {
        sums.push_back(result);
        zeros.push_back(graph.filled(0, getChunkShape(result, true), getElementType(result)));
      } else if (!head.isWide(result)) {
        stacked.push_back(result);
      }
    }
    SmallVector<Value> sequences = {split(graph.filled(1, {head.rows, 1}, builder.getI1Type()))};
    llvm::append_range(sequences, llvm::make_second_range(inputs));

    auto buildStep = [&](ValueRange carried, ValueRange items) {
      isRealRow = items.front();
      for (auto [input, item] : llvm::zip(llvm::make_first_range(inputs), items.drop_front()))
        chunkOf[input] = graph.broadcast(item, getChunkShape(input));
      for (Operation *op : head.ops)
        addToStep(op);
      SmallVector<Value> yielded;
      for (auto [sum, earlier] : llvm::zip(sums, carried))
        yielded.push_back(graph.add(chunkOf[sum], earlier));
      for (Value value : stacked)
        yielded.push_back(chunkOf[value]);
      return yielded;
    };
    ScanOp scan = graph.scan(zeros, sequences, /*reverse=*/false, buildStep, /*inPlace=*/true);

    for (auto [value, result] : llvm::zip(llvm::concat<Value>(sums, stacked), scan.getResults()))
      value.replaceAllUsesWith(graph.reshape(
          result.getResultNumber() < sums.size() ? result : join(result), getShape(value)));
    for (Operation *op : head.followers)
      op->moveBefore(head.ops.back());
  }

private:
  Shape getChunkShape(Value value, bool isSum = false) const {
    if (isSum && value.getDefiningOp<FilterGradientOp>())
      return getShape(value);
    return {isSum ? 1 : chunkRows, getShape(value).back()};
  }

  /// `[chunks, rows of a chunk, columns]`. Zeros fill the last chunk.
  Value split(Value value) {
    Dim columns = getShape(value).back();
    value = graph.padAxis(graph.reshape(value, {head.rows, columns}), 0, 0,
                          chunks * chunkRows - head.rows);
    return graph.reshape(value, {chunks, chunkRows, columns});
  }

  Value join(Value stack) {
    return graph.narrow(graph.reshape(stack, {chunks * chunkRows, getShape(stack).back()}), 0, 0,
                        head.rows);
  }

  /// Prepares a tensor that the loop reads. One that only repeats a row or a column stays that
  /// small.
  void addInput(Value value) {
    if (inputs.contains(value) || chunkOf.contains(value))
      return;
    Value source = value;
    while (source.getDefiningOp<ReshapeOp>() && head.isWide(source) &&
           head.isWide(source.getDefiningOp()->getOperand(0)))
      source = source.getDefiningOp()->getOperand(0);
    auto broadcast = source.getDefiningOp<BroadcastOp>();
    Shape shape = getShape(source), repeated = broadcast ? getShape(broadcast.getInput()) : shape;
    if (auto iota = source.getDefiningOp<IotaOp>(); iota && iota.getAxis() + 1 == shape.size()) {
      chunkOf[value] = graph.cast(graph.iota(getChunkShape(value), 1), getElementType(value));
    } else if (broadcast && (repeated.empty() || product(repeated) == repeated.back())) {
      chunkOf[value] = graph.broadcast(graph.reshape(broadcast.getInput(), product(repeated)),
                                       getChunkShape(value));
    } else if (broadcast && repeated.back() == 1) {
      shape.back() = 1;
      inputs[value] = split(graph.broadcast(broadcast.getInput(), shape));
    } else {
      inputs[value] = split(value);
    }
  }

  void addToStep(Operation *op) {
    Value result = op->getResult(0);
    graph.location = op->getLoc();
    auto operands = llvm::map_to_vector(Head::getRowOperands(op),
                                        [&](Value operand) { return chunkOf[operand]; });
    Value chunk;
    if (isa<ReshapeOp, RebindOp>(op)) {
      chunk = operands[0];
    } else if (auto reduce = dyn_cast<ReduceOp>(op)) {
      chunk = graph.reduce(reduce.getKind(), operands[0], head.sumsRows(op) ? 0 : 1);
    } else {
      if (isa<FilterGradientOp>(op))
        for (Value &operand : operands)
          operand = graph.unsqueeze(operand, 0);
      Operation *copy = builder.clone(*op);
      copy->setOperands(0, operands.size(), operands);
      chunk = copy->getResult(0);
      chunk.setType(
          getTensorType(getChunkShape(result, head.sumsRows(op)), getElementType(result)));
    }
    // The rows that only fill the last chunk must add nothing to a sum.
    if (!isView(op) && !head.sumsRows(op) && feedsSum(result))
      chunk = graph.keepWhere(graph.broadcast(isRealRow, getShape(chunk)), chunk);
    chunkOf[result] = chunk;
  }

  bool feedsSum(Value value) const {
    return llvm::any_of(value.getUsers(), [&](Operation *reader) {
      return head.sumsRows(reader) || (isView(reader) && feedsSum(reader->getResult(0)));
    });
  }

  const Head &head;
  OpBuilder builder;
  GraphBuilder graph;
  Dim chunks, chunkRows;
  llvm::MapVector<Value, Value> inputs; ///< The sequence for each tensor that the loop reads.
  DenseMap<Value, Value> chunkOf;       ///< What stands for each tensor in the loop's body.
  Value isRealRow;
};

struct ChunkLogits : impl::ChunkLogitsBase<ChunkLogits> {
  using Base::Base;

  void runOnOperation() override {
    func::FuncOp function = findTrainingFunction(getOperation(), backwardName);
    if (!function)
      return;
    DenseSet<Operation *> seen;
    for (SoftmaxOp softmax : llvm::to_vector(function.getOps<SoftmaxOp>())) {
      if (seen.contains(softmax))
        continue;
      Head head(softmax);
      if (!getElementType(softmax).isF32() || !head.classes.isStatic() ||
          isKnownLess(head.classes, minClasses.getValue()) ||
          isKnownLessOrEqual(head.rows, chunkRows.getValue()) || head.rows.isDataDependent())
        continue;
      if (std::optional<std::string> obstacle = head.collect()) {
        remark(softmax, [&] { return "the logits of all rows are held at once: " + *obstacle; });
        continue;
      }
      ChunkLoop(head, chunkRows).build();
      for (Operation *op : llvm::reverse(head.ops)) {
        seen.insert(op);
        op->erase();
      }
      ++numChunked;
    }
    eraseDeadOps(function.front());
  }
};

} // namespace
} // namespace dropforge
