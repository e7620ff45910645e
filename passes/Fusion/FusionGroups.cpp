#include "passes/Fusion/FusionGroups.h"

#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/Layout.h"
#include "dropforge/IR/Ops/Random.h"
#include "dropforge/IR/Ops/Sources.h"
#include "dropforge/IR/Ops/State.h"

namespace dropforge {
namespace {

/// Bounds a kernel's code, and the depth to which its generator recurses.
constexpr size_t largestGroup = 64;

FusionPattern getPattern(Operation *op) {
  auto pattern = op->getAttrOfType<FusionPatternAttr>(fusionAttrName);
  return pattern ? pattern.getValue() : FusionPattern::Opaque;
}

/// What the reader's schedule can fuse into this operand, if the reader is a leading op.
std::optional<Prologue> getPrologue(OpOperand &use) {
  auto leading = dyn_cast<LeadingOpInterface>(use.getOwner());
  return leading ? std::optional(leading.getPrologue(use.getOperandNumber())) : std::nullopt;
}

bool isElementwise(Operation *op) { return getPattern(op) == FusionPattern::Elementwise; }

bool needsKernel(Operation *op) {
  return !isa<ConstantOp, ReadOp>(op) && !writesBuffers(op) && !isView(op) &&
         op->getNumResults() > 0 && isPure(op) && llvm::all_of(op->getResultTypes(), isGraphTensor);
}

/// Visits readers before producers. An op can join a group once all of its readers are in it,
/// which makes the group's last op its post-dominator, so fusing never creates a cycle.
class Grouper {
public:
  SmallVector<FusionGroup> run(Block &block) {
    for (Operation &op : block)
      markEpilogue(&op);
    for (Operation &op : llvm::reverse(block))
      visit(&op);
    for (FusionGroup &group : groups)
      std::ranges::reverse(group.ops);
    return std::move(groups);
  }

private:
  /// Where in a kernel a value is computed.
  struct Position {
    size_t group;
    /// The nearest use on the way to the group's result that changes the index. Null if elements
    /// map one to one onto the result.
    OpOperand *indexedBy;
    bool operator==(const Position &) const = default;
  };

  /// Elementwise ops after an anchor are cheapest in its kernel, so they must not leave it to
  /// join their readers.
  void markEpilogue(Operation *op) {
    auto continuesEpilogue = [&](Value operand) {
      Operation *producer = operand.getDefiningOp();
      return producer &&
             (getPattern(producer) == FusionPattern::Anchor || epilogues.contains(producer)) &&
             llvm::all_of(producer->getUsers(), isElementwise);
    };
    if (isElementwise(op) && llvm::any_of(op->getOperands(), continuesEpilogue))
      epilogues.insert(op);
  }

  void visit(Operation *op) {
    bool isCopiedEverywhere = llvm::all_of(op->getUses(), [&](OpOperand &use) {
      // A view outside any kernel needs its operand in memory.
      return isRecomputed(use) && (positions.contains(use.getOwner()) || !isView(use.getOwner()));
    });
    if (isCopiedEverywhere)
      return;
    std::optional<Position> position = findCommonPosition(op);
    if (!position || !canJoin(op, *position)) {
      if (!needsKernel(op))
        return;
      position = findFirstReaders(op);
      if (position && canJoin(op, *position)) {
        groups[position->group].shared.push_back(op->getResult(0));
      } else {
        position = {groups.size(), nullptr};
        groups.emplace_back();
      }
    }
    groups[position->group].ops.push_back(op);
    positions[op] = *position;
  }

  /// Readers at different positions would each compute the value again.
  std::optional<Position> findCommonPosition(Operation *op) const {
    std::optional<Position> common;
    for (OpOperand &use : op->getUses()) {
      auto reader = positions.find(use.getOwner());
      if (reader == positions.end() || !acceptsProducer(use, reader->second))
        return std::nullopt;
      Position position = reader->second;
      if (!isElementwise(use.getOwner()))
        position.indexedBy = &use;
      if (common && common != position)
        return std::nullopt;
      common = position;
    }
    return common;
  }

  /// A value with readers in several places goes to memory in any case. The kernel that reads it
  /// first can store it on the way, if that kernel visits each element once. The backward pass
  /// makes this common: it reads a GELU's input long after the GELU does.
  std::optional<Position> findFirstReaders(Operation *op) const {
    if (op->getNumResults() != 1 || op->use_empty())
      return std::nullopt;
    auto getTurn = [&](Operation *reader) {
      auto found = positions.find(reader);
      return found == positions.end() ? reader : groups[found->second.group].ops.front();
    };
    Operation *first = *llvm::min_element(llvm::map_range(op->getUsers(), getTurn),
                                          std::mem_fn(&Operation::isBeforeInBlock));
    if (!positions.contains(first))
      return std::nullopt;
    Position position = positions.at(first);
    for (OpOperand &use : op->getUses())
      if (Operation *reader = use.getOwner();
          getTurn(reader) == first && !(isElementwise(reader) && positions.at(reader) == position &&
                                        acceptsProducer(use, position)))
        return std::nullopt;
    if (llvm::any_of(groups[position.group].ops, llvm::IsaPred<LeadingOpInterface>))
      return std::nullopt;
    return position;
  }

  static bool acceptsProducer(OpOperand &use, const Position &reader) {
    // A leading op that follows a transpose by its strides needs the transpose's input in memory.
    if (reader.indexedBy && getPrologue(*reader.indexedBy) == Prologue::Transpose)
      return false;
    Operation *owner = use.getOwner();
    if (getPattern(owner) == FusionPattern::Opaque)
      return false;
    if (std::optional<Prologue> prologue = getPrologue(use))
      return prologue == Prologue::Any ||
             (prologue == Prologue::Transpose && use.get().getDefiningOp<TransposeOp>());
    // A dropout reads its ratio once, before any element.
    if (isa<DropoutOp>(owner))
      return use.getOperandNumber() == 0;
    return getPattern(owner) != FusionPattern::Broadcast;
  }

  bool canJoin(Operation *op, const Position &position) const {
    ArrayRef<Operation *> group = groups[position.group].ops;
    if (group.size() >= largestGroup || getPattern(op) == FusionPattern::Opaque)
      return false;
    // Nested concatenations would multiply the kernel's branches.
    if (isa<ConcatOp>(op) && llvm::any_of(group, llvm::IsaPred<ConcatOp>))
      return false;
    auto leading = dyn_cast<LeadingOpInterface>(op);
    if (!leading)
      return !position.indexedBy || !epilogues.contains(op) || isView(op);
    if (leading.getEpilogue() == Epilogue::SameType &&
        (group.front()->getNumResults() > 1 ||
         getElementType(group.front()->getResult(0)) != getElementType(op->getResult(0))))
      return false;
    return !position.indexedBy && llvm::none_of(group, llvm::IsaPred<LeadingOpInterface>);
  }

  SmallVector<FusionGroup> groups; ///< Each in reverse, until the end.
  DenseMap<Operation *, Position> positions;
  DenseSet<Operation *> epilogues;
};

} // namespace

SmallVector<FusionGroup> findFusionGroups(Block &block) { return Grouper().run(block); }

bool isRecomputed(OpOperand &use) {
  Operation *producer = use.get().getDefiningOp(), *reader = use.getOwner();
  std::optional<Prologue> prologue = getPrologue(use);
  if (!producer || prologue == Prologue::None || prologue == Prologue::Transpose)
    return false;
  if (isa<ConstantOp>(producer))
    return getElementCount(use.get()) == 1 && isa<FusibleOpInterface>(reader);
  return getPattern(producer) == FusionPattern::Broadcast &&
         (prologue || getPattern(reader) != FusionPattern::Opaque);
}

} // namespace dropforge
