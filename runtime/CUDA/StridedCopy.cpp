#include "runtime/CUDA/StridedCopy.h"

#include "runtime/CUDA/LoadedModule.h"

#include <sstream>

namespace dropforge::runtime::cuda {

constexpr unsigned threadsPerBlock = 256;

/// A kernel with a thread for each element. Its parameters are the number of elements, the dense
/// address, the strided address, and then a size and a stride for each axis, from the last.
static std::string writePtx(size_t rank, size_t elementBytes, Direction direction) {
  std::ostringstream ptx;
  ptx.imbue(std::locale::classic());
  ptx << ".version 6.3\n.target sm_75\n.address_size 64\n.visible .entry strided_copy(\n"
      << "  .param .u64 count,\n  .param .u64 dense,\n  .param .u64 strided";
  for (size_t axis = 0; axis < rank; ++axis)
    ptx << ",\n  .param .u64 size" << axis << ",\n  .param .u64 stride" << axis;
  ptx << R"(
)
{
  .reg .pred %isOutside;
  .reg .b32 %block, %thread;
  .reg .b64 %index, %count, %dense, %strided, %size, %stride, %outer, %position, %value;
  mov.u32 %block, %ctaid.x;
  mov.u32 %thread, %tid.x;
  cvt.u64.u32 %index, %block;
  cvt.u64.u32 %position, %thread;
  mad.lo.s64 %index, %index, )"
      << threadsPerBlock << R"(, %position;
  ld.param.u64 %count, [count];
  setp.ge.u64 %isOutside, %index, %count;
  @%isOutside bra DONE;
  ld.param.u64 %dense, [dense];
  ld.param.u64 %strided, [strided];
  mad.lo.s64 %dense, %index, )"
      << elementBytes << ", %dense;\n";
  for (size_t axis = 0; axis < rank; ++axis)
    ptx << "  ld.param.u64 %size, [size" << axis << "];\n"
        << "  ld.param.u64 %stride, [stride" << axis << R"(];
  div.u64 %outer, %index, %size;
  mul.lo.s64 %position, %outer, %size;
  sub.s64 %position, %index, %position;
  mad.lo.s64 %strided, %position, %stride, %strided;
  mov.b64 %index, %outer;
)";
  bool gathers = direction == Direction::Gather;
  ptx << "  ld.u" << 8 * elementBytes << " %value, [" << (gathers ? "%strided" : "%dense") << "];\n"
      << "  st.u" << 8 * elementBytes << " [" << (gathers ? "%dense" : "%strided") << "], %value;\n"
      << "DONE:\n  ret;\n}\n";
  return ptx.str();
}

void StridedCopy::queue(const Tensor &tensor, void *dense, Direction direction) {
  if (tensor.isDense())
    return direction == Direction::Gather
               ? stream.copyWithin(dense, tensor.data, tensor.getBytes())
               : stream.copyWithin(tensor.getData(), dense, tensor.getBytes());
  ContextGuard contextGuard = stream.enter();
  std::vector<Tensor::Axis> axes = tensor.mergeAxes();
  size_t elementBytes = df_element_size(tensor.type), count = tensor.getBytes() / elementBytes;
  Kernel &kernel = kernels[{axes.size(), elementBytes, direction}];
  if (!kernel.function) {
    kernel.code = loadPtx(writePtx(axes.size(), elementBytes, direction).c_str());
    driver().cuModuleGetFunction(&kernel.function, kernel.code, "strided_copy");
  }
  void *strided = tensor.getData();
  std::vector<void *> arguments = {&count, static_cast<void *>(&dense),
                                   static_cast<void *>(&strided)};
  for (auto axis = axes.rbegin(); axis != axes.rend(); ++axis)
    arguments.insert(arguments.end(), {&axis->size, &axis->stride});
  // The dense buffer has been allocated, so the blocks are far fewer than a grid's limit.
  auto blocks = unsigned((count + threadsPerBlock - 1) / threadsPerBlock);
  driver().cuLaunchKernel(kernel.function, blocks, 1, 1, threadsPerBlock, 1, 1, 0, CUstream(stream),
                          arguments.data(), nullptr);
}

} // namespace dropforge::runtime::cuda
