// The GPU's schedules for `df.reduce` and `df.partial_reduce`.
//
// A team of threads computes each result. If the last axis is reduced, its members are neighbours,
// and their lanes run along that axis. If it is kept, the lanes run along the results, and so do
// neighbouring threads. Either way a warp reads whole lines of memory. Each thread adds few terms,
// and a tree adds the threads' sums, so a sum needs no wider type.

#include "dropforge/IR/Ops/Reduce.h"
#include "codegen/CUDA/Team.h"
#include "codegen/Schedules/Schedule.h"
#include "dropforge/IR/Ops/Stages.h"

namespace dropforge {
namespace {

class Reduction {
public:
  /// Each of the `parts` is a result of its own.
  template <typename Op>
  Reduction(GpuBuilder &builder, Op op, Dim parts)
      : builder(builder), op(op), kind(op.getKind()), axes(op.getAxes()),
        math(builder, getElementType(op)), shape(getShape(op.getInput())), kept(shape),
        reduced(permute(shape, axes)), parts(std::move(parts)) {
    for (int64_t axis : axes)
      kept[axis] = 1;
    // The lanes can cover the last axes, as far as all are reduced or all are kept.
    Dim run = 1;
    for (int64_t axis : llvm::reverse(llvm::seq(int64_t(shape.size())))) {
      bool isReduced = llvm::is_contained(axes, axis);
      if (run == 1)
        reducesLastAxis = isReduced;
      if (shape[axis] != 1 && isReduced != reducesLastAxis)
        break;
      run = run * shape[axis];
    }
    lanes = builder.makeLanes(builder.chooseWidth(run));
  }

  void emit() { reducesLastAxis ? emitRows() : emitColumns(); }

private:
  void emitRows() {
    Dim vectors = floorDiv(product(reduced), lanes.count);
    Shape teams = {product(kept), parts};
    forEachTeam(
        builder, product(teams), ceilDiv(vectors, parts), 2 * getBatch(), [&](const Team &team) {
          Shape own = builder.unravel(team.item, teams);
          Value total = accumulate(team, own[1], vectors, [&](const Dim &vector) {
            return read(own[0], vector * lanes.count + lanes.lane);
          });
          total =
              team.combine(math, getCombiner(kind), math.combineLanes(getCombiner(kind), total));
          team.inLeader([&] { finish(total, own[1], own[0], Lanes()); });
        });
  }

  void emitColumns() {
    Dim vectors = floorDiv(product(kept), lanes.count), terms = product(reduced);
    int64_t teams = Gpu::reducedColumns / lanes.count;
    while (teams > 1 && isKnownLessOrEqual(vectors, teams / 2))
      teams /= 2;
    // A short sum needs few members, which leaves room for more teams.
    while (teams < Gpu::blockThreads &&
           isKnownLessOrEqual(terms, Gpu::blockThreads / teams * getBatch() / 2))
      teams *= 2;
    Shape block = builder.distributeBlocks({parts, ceilDiv(vectors, teams)}, Gpu::blockThreads);
    Team team(builder, Team::Column, Gpu::blockThreads / teams, block[1], vectors);
    Dim result = team.item * lanes.count + lanes.lane;
    Value total =
        accumulate(team, block[0], terms, [&](const Dim &term) { return read(result, term); });
    total = team.combine(math, getCombiner(kind), total);
    team.inLeader([&] { finish(total, block[0], result, lanes); });
  }

  /// The parts take turns like the members, so their shares are even, whatever the length.
  Value accumulate(const Team &team, const Dim &part, const Dim &count,
                   function_ref<Value(Dim)> read) {
    GpuBuilder::Stride share = {part * team.size + team.member, builder.let(parts) * team.size,
                                count};
    return builder.accumulate(share, getBatch(), math, getCombiner(kind),
                              math.identity(getCombiner(kind), lanes.count), read);
  }

  /// Reads one `term` of one `result`, both by their row-major positions.
  Value read(const Dim &result, const Dim &term) {
    Shape index = delinearize(result, kept);
    for (auto [axis, position] : llvm::zip_equal(axes, delinearize(term, reduced)))
      index[axis] = position;
    return ElementEmitter(builder, lanes).emit(op->getOperand(0), index);
  }

  void finish(Value total, const Dim &part, const Dim &result, const Lanes &own) {
    // The mean of no elements is 0, as in ONNX Runtime.
    if (kind == ReduceKind::Mean)
      total = math.div(total, math.fromIndices(builder.emit(max(product(reduced), 1), own)));
    Shape index = delinearize(result, kept);
    if (isa<PartialReduceOp>(op))
      index.insert(index.begin(), part);
    ElementEmitter(builder, own).storeResults(op, index, total);
  }

  int64_t getBatch() const { return lanes.count > 2 ? 4 : 8; }

  GpuBuilder &builder;
  Operation *op;
  ReduceKind kind;
  ArrayRef<int64_t> axes;
  Arithmetic math;
  Shape shape;   ///< Of the input.
  Shape kept;    ///< The same, with a 1 for each reduced axis.
  Shape reduced; ///< The sizes of the reduced axes.
  Dim parts;
  bool reducesLastAxis = true;
  Lanes lanes;
};

void scheduleReduce(GpuBuilder &builder, ReduceOp op) { Reduction(builder, op, 1).emit(); }

void schedulePartialReduce(GpuBuilder &builder, PartialReduceOp op) {
  Reduction(builder, op, getShape(op).front()).emit();
}

const RegisterGpuSchedule<ReduceOp> reduceSchedule({.emit = onGpu<scheduleReduce>,
                                                    .firstOperand = Prologue::Any});
const RegisterSchedule<PartialReduceOp> partialSchedule({.emit = onGpu<schedulePartialReduce>,
                                                         .verify = verifyOnGpu,
                                                         .firstOperand = Prologue::Any});

} // namespace
} // namespace dropforge
