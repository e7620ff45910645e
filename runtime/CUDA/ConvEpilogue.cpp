#include "runtime/CUDA/ConvEpilogue.h"

#include "runtime/Failure.h"

#include <array>

namespace dropforge::runtime::cuda {
namespace {

constexpr unsigned threadsPerBlock = 256;

/// How the kernel moves an element of one type between `%address` and a float32 register.
struct ElementAccess {
  const char *load;  ///< Into `%term`.
  const char *store; ///< From `%sum`.
};

ElementAccess getAccess(int64_t type) {
  if (type == DF_FLOAT32)
    return {"ld.global.f32 %term, [%address];\n", "st.global.f32 [%address], %sum;\n"};
  if (type == DF_FLOAT16)
    return {"ld.global.b16 %half, [%address];\ncvt.f32.f16 %term, %half;\n",
            "cvt.rn.f16.f32 %half, %sum;\nst.global.b16 [%address], %half;\n"};
  if (type == DF_BFLOAT16)
    return {"ld.global.u16 %bits, [%address];\nshl.b32 %bits, %bits, 16;\nmov.b32 %term, %bits;\n",
            "cvt.rn.bf16.f32 %half, %sum;\nst.global.b16 [%address], %half;\n"};
  fail(DF_INVALID_MODULE, "the module gives an epilogue to a convolution of float64");
}

/// Each thread computes one element. A null `bias` or `residual` is skipped.
std::string writePtx(int64_t type) {
  ElementAccess access = getAccess(type);
  auto locate = [&](const std::string &buffer, const std::string &index) {
    return "mad.lo.s64 %address, " + index + ", " +
           std::to_string(df_element_size(DfElementType(type))) + ", %" + buffer + ";\n";
  };
  auto add = [&](const std::string &buffer, const std::string &index) {
    return "ld.param.u64 %" + buffer + ", [epilogue_" + buffer + "];\n" + //
           "setp.eq.s64 %skips, %" + buffer + ", 0;\n@%skips bra $after_" + buffer + ";\n" +
           locate(buffer, index) + access.load + "add.rn.f32 %sum, %sum, %term;\n$after_" + buffer +
           ":\n";
  };
  std::string ptx = ".version 7.0\n.target ";
  ptx += type == DF_BFLOAT16 ? "sm_80" : "sm_75";
  ptx += R"(
.address_size 64
.visible .entry epilogue(
.param .u64 epilogue_output,
.param .u64 epilogue_bias,
.param .u64 epilogue_residual,
.param .u64 epilogue_count,
.param .u64 epilogue_channels,
.param .u64 epilogue_has_relu
)
{
.reg .pred %skips, %clips;
.reg .b16 %half;
.reg .b32 %block, %width, %thread, %bits;
.reg .f32 %sum, %term;
.reg .b64 %output, %bias, %residual, %number, %index, %channel, %address;
mov.u32 %block, %ctaid.x;
mov.u32 %width, %ntid.x;
mov.u32 %thread, %tid.x;
mul.wide.u32 %index, %block, %width;
cvt.u64.u32 %number, %thread;
add.s64 %index, %index, %number;
ld.param.u64 %number, [epilogue_count];
setp.ge.s64 %skips, %index, %number;
@%skips bra $end;
ld.param.u64 %number, [epilogue_channels];
rem.u64 %channel, %index, %number;
mov.f32 %sum, 0f80000000;
)";
  ptx += add("output", "%index") + add("residual", "%index") + add("bias", "%channel");
  ptx += R"(ld.param.u64 %number, [epilogue_has_relu];
setp.eq.s64 %skips, %number, 0;
@%skips bra $store;
setp.lt.f32 %clips, %sum, 0f00000000;
selp.f32 %sum, 0f00000000, %sum, %clips;
$store:
)";
  return ptx + locate("output", "%index") + access.store + "$end:\nret;\n}\n";
}

} // namespace

void ConvEpilogue::queue(const DfConvCall &call, int64_t count) {
  Kernel &kernel = kernels[call.element_type];
  if (!kernel.function) {
    std::string ptx = writePtx(call.element_type);
    kernel.module = {
        driver().cuModuleLoadDataEx, driver().cuModuleUnload, ptx.c_str(), 0U, nullptr, nullptr};
    driver().cuModuleGetFunction(&kernel.function, CUmodule(kernel.module), "epilogue");
  }
  DfConvCall own = call;
  std::array<void *, 6> arguments = {
      static_cast<void *>(&own.output),        static_cast<void *>(&own.bias),
      static_cast<void *>(&own.residual),      &count,
      &own.output_shape[own.spatial_rank + 1], &own.has_relu};
  driver().cuLaunchKernel(kernel.function, unsigned((count - 1) / threadsPerBlock + 1), 1, 1,
                          threadsPerBlock, 1, 1, 0, CUstream(stream), arguments.data(), nullptr);
}

} // namespace dropforge::runtime::cuda
