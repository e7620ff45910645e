// Makes a state grow in place, if its next value is its past followed by new rows.
//
// The importer stores such a state with its growing axis first, so the model's concatenation lies
// between two transposes. The pass moves the second one to the new rows:
//
//   before:  past    = transpose(stored)           after:  next    = append(stored, transpose(new))
//            present = concat(past, new)                   present = transpose(next)
//            next    = transpose(present)
//
// Some models stack their keys and values in one state, which they split, extend and stack again.
// So the pass follows *parts* of the state through the ops that only move elements.

#include "dropforge/IR/Evaluate.h"
#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/SessionState.h"
#include "dropforge/Passes/Passes.h"
#include "passes/Remarks.h"

namespace dropforge {

#define GEN_PASS_DEF_APPENDINPLACE
#include "dropforge/Passes/Passes.h.inc"

namespace {

/// In `Part::axes`, an axis of size 1 that the state does not have.
constexpr int64_t extraAxis = -1;

/// Says that a tensor is a box of the stored state, with all its rows, and perhaps with new rows.
struct Part {
  /// The tensor's sizes in the stored order of axes, given its own `shape`.
  Shape getStoredShape(ArrayRef<Dim> shape) const {
    Shape stored(start.size(), 1);
    for (auto [axis, size] : llvm::zip_equal(axes, shape))
      if (axis != extraAxis)
        stored[axis] = size;
    return stored;
  }

  /// The stored axes that the tensor has, in the tensor's order.
  SmallVector<int64_t> getSharedAxes() const {
    return llvm::filter_to_vector(axes, [](int64_t axis) { return axis != extraAxis; });
  }

  /// The stored axes in the tensor's order, and then those that it has dropped.
  SmallVector<int64_t> getPermutation() const {
    SmallVector<int64_t> permutation = getSharedAxes();
    for (int64_t axis : llvm::seq<int64_t>(std::ssize(start)))
      if (!llvm::is_contained(axes, axis))
        permutation.push_back(axis);
    return permutation;
  }

  /// The stored axis behind each axis of the tensor.
  SmallVector<int64_t> axes;
  /// Where the box starts, on each stored axis.
  Shape start;
  /// The rows that follow the state's own, in the stored layout. Null if there are none.
  Value rows = nullptr;
};

/// The later of two values' definitions.
Value getLater(Value lhs, Value rhs) {
  Operation *left = lhs.getDefiningOp(), *right = rhs.getDefiningOp();
  return !left || (right && left->isBeforeInBlock(right)) ? rhs : lhs;
}

/// Rewrites one state of one function.
class Appender {
public:
  explicit Appender(const SessionState &state)
      : state(state), builder(state.past.getContext()), graph(builder, state.past.getLoc()) {}

  /// Returns whether the state now grows in place. If not, it may leave dead ops.
  bool run() {
    Value next = state.next->get();
    std::optional<Part> whole = trace(next);
    if (!whole || !whole->rows || llvm::any_of(whole->start, [](auto &at) { return at != 0; }))
      return false;
    Shape shape = getShape(whole->rows);
    if (isDataDependent(shape) || !isStoredOrder(*whole, getShape(next)) || !coversState(shape))
      return false;

    Dim added = std::exchange(shape[0], getShape(state.past)[0]);
    builder.setInsertionPointAfterValue(whole->rows);
    graph.location = presents.back().first.getLoc();
    Value past = graph.rebind(state.past, shape);
    shape[0] = shape[0] + added;
    Value grown =
        graph.create<AppendOp>(getTensorType(shape, getElementType(past)), past, whole->rows);
    for (auto &[concat, part] : presents)
      redirectReaders(concat, part, grown);
    state.next->set(grown);
    return true;
  }

private:
  /// Describes `value` as a part of the state, if it is one.
  std::optional<Part> trace(Value value) {
    if (value == state.past)
      return Part{llvm::to_vector(llvm::seq(getRank(value))), Shape(getRank(value), 0)};
    Operation *op = value.getDefiningOp();
    if (!isa_and_nonnull<RebindOp, TransposeOp, ReshapeOp, SliceOp, GatherOp, ConcatOp>(op))
      return std::nullopt;
    std::optional<Part> part = trace(op->getOperand(0));
    bool isPart = part && TypeSwitch<Operation *, bool>(op)
                              .Case<TransposeOp, ReshapeOp, SliceOp, GatherOp, ConcatOp>(
                                  [&](auto known) { return follow(known, *part); })
                              .Default(true);
    return isPart ? part : std::nullopt;
  }

  // Each `follow` turns the part that is the op's first operand into the op's result, or fails.

  static bool follow(TransposeOp op, Part &part) {
    part.axes = permute(part.axes, op.getPermutation());
    return true;
  }

  /// Only axes of size 1 may come and go.
  static bool follow(ReshapeOp op, Part &part) {
    SmallVector<std::pair<int64_t, Dim>> kept;
    for (auto [axis, size] : llvm::zip_equal(part.axes, getShape(op.getInput())))
      if (size != 1)
        kept.emplace_back(axis, size);
    auto *next = kept.begin();
    part.axes.clear();
    for (const Dim &size : getShape(op)) {
      if (size != 1 && (next == kept.end() || next->second != size))
        return false;
      part.axes.push_back(size == 1 ? extraAxis : next++->first);
    }
    return next == kept.end();
  }

  bool follow(SliceOp op, Part &part) {
    for (auto [axis, start, step, size, limit] :
         llvm::zip_equal(part.axes, op.getStart().getDims(), op.getStep(), getShape(op),
                         getShape(op.getInput()))) {
      if (step == 1 && size == limit)
        continue;
      if (part.rows || step != 1 || axis == extraAxis || axis == 0)
        return false;
      part.start[axis] = part.start[axis] + start;
      slicedAxes.push_back(axis);
    }
    return true;
  }

  /// A gather by one constant index is a slice that drops its axis.
  bool follow(GatherOp op, Part &part) {
    Value index = op.getIndices().front();
    std::optional<double> position = matchSplat(index);
    int64_t axis = part.axes[op.getAxis()];
    if (part.rows || op.getIndices().size() != 1 || getRank(index) != 0 || !position ||
        *position < 0 || *position > INT32_MAX || axis == extraAxis || axis == 0)
      return false;
    part.start[axis] = part.start[axis] + int64_t(*position);
    part.axes.erase(part.axes.begin() + op.getAxis());
    slicedAxes.push_back(axis);
    return true;
  }

  bool follow(ConcatOp op, Part &part) {
    graph.location = op.getLoc();
    if (part.axes[op.getAxis()] == 0 && op.getInputs().size() > 1)
      extend(op, part);
    else if (!stack(op, part))
      return false;
    presents.emplace_back(op, part);
    return true;
  }

  /// For a concatenation along the growing axis, whose other inputs are new rows.
  void extend(ConcatOp op, Part &part) {
    builder.setInsertionPoint(op);
    Value added = graph.concat(op.getInputs().drop_front(), int64_t(op.getAxis()));
    SmallVector<int64_t> permutation = part.getPermutation();
    Shape ordered = permute(part.getStoredShape(getShape(added)), permutation);
    Value rows = graph.transpose(graph.reshape(added, ordered), invert(permutation));
    part.rows = part.rows ? graph.concat({part.rows, rows}, 0) : rows;
  }

  /// For a concatenation along another axis, of neighbouring parts that all have new rows.
  bool stack(ConcatOp op, Part &part) {
    SmallVector<Part> parts = {part};
    for (Value input : op.getInputs().drop_front())
      if (std::optional<Part> other = trace(input); other && other->axes == part.axes)
        parts.push_back(*other);
    if (parts.size() < 2 || parts.size() != op.getInputs().size() || !part.rows)
      return false;
    // The concatenation's axis may have had size 1 so far, so only the starts tell which it is.
    int64_t axis = std::ranges::mismatch(part.start, parts[1].start).in1 - part.start.begin();
    int64_t &own = part.axes[op.getAxis()];
    if (axis == std::ssize(part.start) ||
        (own != axis && (own != extraAxis || llvm::is_contained(part.axes, axis))))
      return false;
    own = axis;

    SmallVector<Value> rows;
    Shape start = part.start, shape = getShape(part.rows);
    Value last = part.rows;
    for (const Part &other : parts) {
      if (!other.rows || other.start != start)
        return false;
      shape[axis] = getShape(other.rows)[axis];
      if (getShape(other.rows) != shape)
        return false;
      start[axis] = start[axis] + shape[axis];
      last = getLater(last, rows.emplace_back(other.rows));
    }
    builder.setInsertionPointAfterValue(last);
    part.rows = graph.concat(rows, axis);
    return true;
  }

  /// Whether each axis of a tensor of `shape` that matters is where the state has it.
  static bool isStoredOrder(const Part &part, ArrayRef<Dim> shape) {
    return llvm::all_of(llvm::enumerate(part.axes, shape), [](const auto &entry) {
      auto [position, axis, size] = entry;
      return size == 1 || axis == int64_t(position);
    });
  }

  /// Whether `rows` are as wide as the state. Only a slice can have made them narrower, and any
  /// other difference in their sizes is one of names, which shape checks guarantee.
  bool coversState(ArrayRef<Dim> rows) const {
    Shape stored = getShape(state.past);
    return llvm::all_of(slicedAxes, [&](int64_t axis) { return rows[axis] == stored[axis]; });
  }

  /// Makes the readers of a concatenation read its `part` of the `grown` state. A reader that comes
  /// before the append keeps the concatenation.
  void redirectReaders(ConcatOp concat, const Part &part, Value grown) {
    Shape shape = getShape(concat), box = part.getStoredShape(shape);
    // A state that is extended in several steps has only its first rows after the early ones.
    if (getShape(part.rows)[0] != getShape(grown)[0] - getShape(state.past)[0])
      return;
    graph.location = concat.getLoc();
    Shape named = getShape(grown);
    for (auto [axis, size] : llvm::enumerate(named))
      if (!llvm::is_contained(slicedAxes, int64_t(axis)))
        size = box[axis];
    Value own = graph.slice(graph.rebind(grown, named), part.start,
                            SmallVector<int64_t>(box.size(), 1), box);
    Value present = graph.reshape(graph.transpose(own, part.getPermutation()), shape);
    concat.getResult().replaceUsesWithIf(present, [&](OpOperand &use) {
      Operation *reader = concat->getBlock()->findAncestorOpInBlock(*use.getOwner());
      return present.getDefiningOp()->isBeforeInBlock(reader);
    });
  }

  const SessionState &state;
  OpBuilder builder;
  GraphBuilder graph;
  /// The concatenations on the way from the state to its next value.
  SmallVector<std::pair<ConcatOp, Part>, 1> presents;
  /// The stored axes along which the model splits the state.
  SmallVector<int64_t> slicedAxes;
};

struct AppendInPlace : impl::AppendInPlaceBase<AppendInPlace> {
  void runOnOperation() override {
    func::FuncOp function = getOperation();
    SmallVector<SessionState> states = getSessionStates(function);
    if (states.empty())
      return;
    for (const SessionState &state : states) {
      if (!state.growingAxis || state.getAppend())
        continue;
      if (Appender(state).run()) {
        ++numAppends;
      } else if (Operation *producer = state.next->get().getDefiningOp()) {
        remark(producer, [&] {
          auto name =
              function.getArgAttrOfType<StringAttr>(state.past.getArgNumber(), nameAttrName);
          return "the state " + quote(name ? name.getValue() : "") +
                 " is copied in each run: its next value is not its past followed by new rows, "
                 "whose number is known when the run starts";
        });
      }
    }
    function.setType(FunctionType::get(&getContext(), function.getArgumentTypes(),
                                       function.front().getTerminator()->getOperandTypes()));
    eraseDeadOps(function.front());
  }
};

} // namespace
} // namespace dropforge
