// The CPU's schedule for kernels with no leading op. It has loop orders of its own for `df.pack`,
// which packs a GEMM's B at run time if B is not a constant, and for an image of few channels.

#include "codegen/CPU/CpuBuilder.h"
#include "codegen/CPU/ElementwiseRows.h"
#include "codegen/CPU/Transpose.h"

#include "codegen/Builder/Bits.h"
#include "dropforge/IR/Ops/MatMul.h"

namespace dropforge {
namespace {

/// In the order of its result, a pack would fill one micro-panel at a time, and so read one cache
/// line from each row of the matrix. Hardware prefetchers do not follow that stride. This order
/// takes a few rows at a time across all micro-panels, and so reads a few sequential streams.
///
/// Returns false if the kernel's result is no pack, or if the matrix's rows are not contiguous.
bool trySchedulePack(KernelBuilder &builder) {
  constexpr int64_t rowsAtOnce = 8;
  auto pack = builder.getResults()[0].first.getDefiningOp<PackOp>();
  if (!pack)
    return false;
  // The result is `[batches..., micro-panels, K, NR]`.
  Shape shape = getShape(pack), grid(ArrayRef(shape).drop_back(3));
  Dim panels = shape[grid.size()], depth = shape[grid.size() + 1];
  auto emitRow = [&](Shape index) {
    Lanes lanes = builder.makeLanes(shape.back().getConstantTerm());
    index.push_back(lanes.lane);
    ElementEmitter(builder, lanes).storeResults(index, shape);
  };
  auto tryRow = [&] { emitRow(builder.makeAnyIndex(ArrayRef(shape).drop_back())); };
  if (builder.needsPerLaneIndices(tryRow))
    return false;

  grid.push_back(ceilDiv(depth, rowsAtOnce));
  builder.distribute(
      product(grid), floorDiv(Target::elementsPerTask / rowsAtOnce, max(panels * shape.back(), 1)),
      [&](const Dim &item) {
        Shape index = builder.unravel(item, grid);
        Dim first = index.pop_back_val() * rowsAtOnce;
        builder.loop(0, panels, panels, [&](const Dim &panel) {
          builder.loop(first, min(first + rowsAtOnce, depth), depth, [&](const Dim &row) {
            Shape full = index;
            full.append({panel, row});
            emitRow(full);
          });
        });
      });
  return true;
}

/// The first lane of each of the `vectors`, then the second lane of each, and so on.
Value interleave(KernelBuilder &builder, ArrayRef<Value> vectors) {
  int64_t count = int64_t(vectors.size()), width = getLaneCount(vectors[0]);
  Value joined = vectors[0];
  for (Value next : vectors.drop_front())
    joined = vector::ShuffleOp::create(builder, joined, next,
                                       llvm::to_vector(llvm::seq(getLaneCount(joined) + width)));
  return vector::ShuffleOp::create(builder, joined, joined,
                                   llvm::map_to_vector(llvm::seq(count * width), [&](int64_t lane) {
                                     return lane % count * width + lane / count;
                                   }));
}

/// One row of a micro-panel of a pack with a depth, from its `rows` of the matrix, as they are
/// stored.
Value packRows(KernelBuilder &builder, Packing packing, Values rows) {
  int64_t elements = packing.getColumnElements();
  for (int64_t k : llvm::seq(elements, packing.depth))
    rows[k % elements] = Bits(builder, rows[k % elements]) |
                         (Bits(builder, rows[k]) << (k / elements * 8 / packing.valuesPerElement));
  return interleave(builder, ArrayRef(rows).take_front(elements));
}

/// A pack with a depth reads several rows of the matrix for each row that it writes. It is always
/// its kernel's only result, since a GEMM reads it from memory.
void scheduleInterleavedPack(KernelBuilder &builder, PackOp pack) {
  Packing packing = pack.getPacking();
  Shape shape = getShape(pack), matrix = getShape(pack.getInput());
  ArrayRef<Dim> grid = ArrayRef(shape).drop_back();
  int64_t width = packing.getWidth(pack);
  Arithmetic math(builder, getElementType(pack.getInput()));
  builder.distribute(
      product(grid), Target::elementsPerTask / (width * packing.depth), [&](const Dim &item) {
        Shape index = builder.unravel(item, grid);
        Dim row = index.pop_back_val(), first = index.pop_back_val() * width;
        Lanes lanes = builder.makeLanes(width);
        if (mod(matrix.back(), width) != 0)
          lanes.mask =
              vector::CreateMaskOp::create(builder, VectorType::get(width, builder.getI1Type()),
                                           builder.emit(matrix.back() - first));
        Value zeros = math.toStorage(math.splat(0, width));
        auto rows = llvm::map_to_vector(llvm::seq(packing.depth), [&](int64_t field) {
          Shape source = index;
          source.append({row * packing.depth + field, first + lanes.lane});
          auto read = [&] {
            Value stored =
                math.toStorage(ElementEmitter(builder, lanes).emit(pack.getInput(), source));
            return Values{lanes.mask ? math.select(lanes.mask, stored, zeros) : stored};
          };
          return builder.branch(builder.isLess(source[index.size()], matrix[index.size()]), read,
                                [&] { return Values{zeros}; })[0];
        });
        Lanes all = builder.makeLanes(shape.back().getConstantTerm());
        builder.store(packRows(builder, packing, rows), builder.getResults()[0].second,
                      item * shape.back() + all.lane, all);
      });
}

/// For a kernel that moves an image's few channels last, as the first one of a convnet does. Lanes
/// along the channels would each read another plane. So they run along the pixels, and the vectors
/// of the channels are interleaved.
///
/// Returns false for any other kernel.
bool tryScheduleFewChannels(KernelBuilder &builder) {
  auto [result, buffer] = builder.getResults()[0];
  Shape shape = getShape(result);
  int64_t channels = shape.size() < 2 ? 0 : shape.back().getStatic().value_or(0);
  if (builder.getResults().size() > 1 || channels < 2 || channels > fewChannels)
    return false;
  ArrayRef<Dim> rows = ArrayRef(shape).drop_back(2);
  Dim length = shape[rows.size()];
  int64_t width = builder.target.getLanes(getElementType(result));
  auto emitPixels = [&](Shape index, const Dim &pixel, const Lanes &lanes) {
    ElementEmitter emitter(builder, lanes);
    index.append({pixel, 0});
    Dim first = linearize(index, shape) - lanes.lane * channels;
    auto planes = llvm::map_to_vector(llvm::seq(channels), [&](int64_t channel) {
      index.back() = channel;
      return Arithmetic(builder, getElementType(result)).toStorage(emitter.emit(result, index));
    });
    Lanes all = builder.makeLanes(lanes.count * channels);
    if (lanes.mask)
      all.mask = interleave(builder, Values(channels, lanes.mask));
    builder.store(interleave(builder, planes), buffer, first + all.lane, all);
  };
  auto tryChannels = [&] {
    Lanes lanes = builder.makeLanes(channels);
    Shape index = builder.makeAnyIndex(ArrayRef(shape).drop_back());
    index.push_back(lanes.lane);
    ElementEmitter(builder, lanes).emit(result, index);
  };
  auto tryPixels = [&] {
    Lanes lanes = builder.makeLanes(width);
    emitPixels(builder.makeAnyIndex(rows), builder.makeAnyVector(length, lanes), lanes);
  };
  if (isKnownLess(length, width) || product(rows) == 1 || builder.drawsRandomNumbers() ||
      !builder.needsPerLaneIndices(tryChannels) || builder.needsPerLaneIndices(tryPixels))
    return false;
  builder.distribute(product(rows), floorDiv(Target::elementsPerTask / channels, max(length, 1)),
                     [&](const Dim &row) {
                       builder.loopVectors(length, width,
                                           std::bind_front(emitPixels, builder.unravel(row, rows)));
                     });
  return true;
}

} // namespace

void scheduleCpuElementwise(KernelBuilder &builder) {
  if (auto pack = builder.getResults()[0].first.getDefiningOp<PackOp>();
      pack && pack.getDepth() > 1)
    scheduleInterleavedPack(builder, pack);
  else if (!trySchedulePack(builder) && !tryScheduleFewChannels(builder) &&
           !tryScheduleCpuTranspose(builder))
    emitElementwiseRows(builder);
}

} // namespace dropforge
