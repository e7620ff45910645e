#include "codegen/CPU/Gemm/MicroKernel.h"

namespace dropforge {

RegisterTile::RegisterTile(KernelBuilder &builder, Type elementType, int64_t width)
    : builder(builder), math(builder, elementType), width(width),
      lanes(builder.makeLanes(std::gcd(width, builder.target.getLanes(elementType)))) {}

void RegisterTile::emit(int64_t rows, const Totals &totals, Value isResumed,
                        function_ref<Values(Values)> addRuns) {
  Shape offsets;
  for (int64_t row : llvm::seq(rows))
    for (int64_t column = 0; column < width; column += lanes.count)
      offsets.push_back(totals.offset + row * totals.rowStride + column + lanes.lane);
  // Each part of the depth starts from zero, since a long running sum would lose its small terms.
  Values sums = addRuns(Values(offsets.size(), math.splat(0, lanes.count)));
  auto store = [&](bool adds) {
    for (auto [sum, offset] : llvm::zip(sums, offsets))
      builder.store(adds ? math.add(sum, builder.load(totals.buffer, offset, lanes)) : sum,
                    totals.buffer, offset, lanes);
  };
  if (!isResumed)
    return store(false);
  builder.when(isResumed, [&] { store(true); }, [&] { store(false); });
}

Values RegisterTile::add(const Run &run, Values sums) {
  Dim rounds = floorDiv(run.end, unrolling);
  sums = builder.reduce(floorDiv(run.begin, unrolling), rounds, floorDiv(run.length, unrolling),
                        sums, [&](const Dim &round, Values carried) {
                          if (run.beforeRound)
                            run.beforeRound(round * unrolling);
                          for (int64_t k : llvm::seq(unrolling))
                            carried = addOuterProduct(run, round * unrolling + k, carried);
                          return carried;
                        });
  if (mod(run.length, unrolling) == 0)
    return sums;
  return builder.reduce(max(rounds * unrolling, run.begin), run.end, run.length, sums,
                        std::bind_front(&RegisterTile::addOuterProduct, this, run));
}

Values RegisterTile::addOuterProduct(const Run &run, const Dim &k, Values sums) {
  Values columns;
  for (int64_t first = 0; first < width; first += lanes.count)
    columns.push_back(run.readPanel(k, first + lanes.lane, lanes));
  Value *sum = sums.begin();
  for (const RowReader &read : run.rows)
    for (Value element = read(k, lanes); Value column : columns) {
      *sum = math.multiplyAdd(element, column, *sum);
      ++sum;
    }
  return sums;
}

} // namespace dropforge
