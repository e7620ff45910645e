// The functions of runtime.h for modules and sessions.

#include "runtime/CApi.h"

#include <array>

using namespace dropforge::runtime;

struct DfBuffer {
  OutputPool::Lease lease;
};

namespace {

struct ElementInfo {
  DfElementType type;
  const char *name;
  size_t size;
};

ElementInfo findElement(DfElementType type) {
  constexpr auto elements = std::to_array<ElementInfo>({{DF_FLOAT32, "float32", 4},
                                                        {DF_FLOAT64, "float64", 8},
                                                        {DF_FLOAT16, "float16", 2},
                                                        {DF_BFLOAT16, "bfloat16", 2},
                                                        {DF_INT8, "int8", 1},
                                                        {DF_INT16, "int16", 2},
                                                        {DF_INT32, "int32", 4},
                                                        {DF_INT64, "int64", 8},
                                                        {DF_UINT8, "uint8", 1},
                                                        {DF_UINT16, "uint16", 2},
                                                        {DF_UINT32, "uint32", 4},
                                                        {DF_UINT64, "uint64", 8},
                                                        {DF_BOOL, "bool", 1},
                                                        {DF_FLOAT8_E4M3FN, "float8_e4m3fn", 1},
                                                        {DF_FLOAT8_E4M3FNUZ, "float8_e4m3fnuz", 1},
                                                        {DF_FLOAT8_E5M2, "float8_e5m2", 1},
                                                        {DF_FLOAT8_E5M2FNUZ, "float8_e5m2fnuz", 1},
                                                        {DF_FLOAT8_E8M0FNU, "float8_e8m0fnu", 1},
                                                        {DF_FLOAT4_E2M1FN, "float4_e2m1fn", 1},
                                                        {DF_INT4, "int4", 1},
                                                        {DF_UINT4, "uint4", 1},
                                                        {DF_INT2, "int2", 1},
                                                        {DF_UINT2, "uint2", 1}});
  for (const ElementInfo &element : elements)
    if (element.type == type)
      return element;
  return {type, nullptr, 0};
}

template <typename Item>
const Item *findAt(std::span<const Item> items, size_t index) {
  return index < items.size() ? &items[index] : nullptr;
}

} // namespace

const char *df_element_name(DfElementType type) { return findElement(type).name; }

size_t df_element_size(DfElementType type) { return findElement(type).size; }

size_t df_tensor_size(const DfTensor *tensor) {
  size_t bytes = df_element_size(tensor->type);
  for (int64_t size : std::span(tensor->shape, tensor->rank))
    bytes *= size;
  return bytes;
}

DfStatus df_module_load(const char *path, DfModule **module, DfError *error) {
  return guard(error, path && module,
               [&] { *module = new DfModule{std::make_shared<Module>(path)}; });
}

void df_module_release(DfModule *module) { delete module; }

const DfModuleInfo *df_module_info(const DfModule *module) { return &(*module)->getInfo(); }

const DfTensorSpec *df_module_input(const DfModule *module, size_t index) {
  return findAt((*module)->getInputs(), index);
}

const DfTensorSpec *df_module_output(const DfModule *module, size_t index) {
  return findAt((*module)->getOutputs(), index);
}

const DfTensorSpec *df_module_batch_input(const DfModule *module, size_t index) {
  return findAt((*module)->getBatchInputs(), index);
}

const DfVariableSpec *df_module_variable(const DfModule *module, size_t index) {
  return findAt((*module)->getVariables(), index);
}

DfStatus df_session_create(const DfModule *module, int threads, DfSession **session,
                           DfError *error) {
  return guard(error, module && session, [&] { *session = new DfSession(*module, threads); });
}

void df_session_release(DfSession *session) { delete session; }

int df_session_threads(const DfSession *session) {
  return session->executor.getDevice().getThreadCount();
}

void df_session_set_seed(DfSession *session, uint64_t seed, uint32_t stream) {
  session->setSeed(seed, stream);
}

uint64_t df_session_seed(const DfSession *session) { return session->getSeed(); }

DfStatus df_session_run(DfSession *session, const DfTensor *inputs, size_t input_count,
                        DfError *error) {
  return guard(error, session && (inputs || input_count == 0),
               [&] { session->run({inputs, input_count}); });
}

const DfTensor *df_session_output(const DfSession *session, size_t index) {
  return findAt(session->main.getOutputs(), index);
}

DfBuffer *df_session_take_output(DfSession *session, size_t index) {
  if (!df_session_output(session, index))
    return nullptr;
  std::unique_ptr<DfBuffer> buffer(new (std::nothrow) DfBuffer());
  if (buffer)
    buffer->lease = session->main.takeOutput(index);
  return buffer && buffer->lease.getData() ? buffer.release() : nullptr;
}

void df_buffer_release(DfBuffer *buffer) { delete buffer; }

void df_session_set_profiling(DfSession *session, int enabled) {
  session->executor.getProfile().setEnabled(enabled != 0);
}

const DfKernelProfile *df_session_profile(const DfSession *session, size_t index) {
  return findAt(session->executor.getProfile().getKernels(), index);
}

const DfKernelEvent *df_session_event(const DfSession *session, size_t index) {
  return findAt(session->executor.getProfile().getEvents(), index);
}
