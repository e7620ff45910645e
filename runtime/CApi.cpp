// The functions of runtime.h for modules and sessions.

#include "runtime/CApi.h"

#include "lib/Support/Arrays/Elements.h"

#include <utility>

using namespace dropforge::runtime;

/// A buffer may outlive its module, so it has its own copies of the name and the shape.
struct DfBuffer {
  explicit DfBuffer(const DfTensor &output)
      : name(output.name), shape(output.shape, output.shape + output.rank),
        tensor{name.c_str(), output.type, shape.size(), shape.data(), output.data} {}

  std::string name;
  std::vector<int64_t> shape;
  DfTensor tensor;
  OutputPool::Lease lease;
  std::shared_ptr<GpuInterop> gpu; ///< Null if the buffer is on the host.
};

namespace {

template <typename Item>
const Item *findAt(std::span<const Item> items, size_t index) {
  return index < items.size() ? &items[index] : nullptr;
}

/// Null if the output was taken before, or is in the caller's own memory.
std::unique_ptr<DfBuffer> takeOutput(Lane &lane, size_t index) {
  const Tensor &output = lane.main.getOutputs()[index];
  auto buffer = std::make_unique<DfBuffer>(output);
  buffer->lease = lane.main.takeOutput(index);
  if (output.isOnGpu)
    buffer->gpu = lane.instance.getDevice().getInterop();
  return buffer->lease.getData() ? std::move(buffer) : nullptr;
}

Device &getDevice(const DfSession *session) { return session->firstLane.instance.getDevice(); }

} // namespace

bool dropforge::runtime::isComplete(const DfBinding *binding) {
  return binding && (binding->inputs || binding->input_count == 0) &&
         (binding->outputs || binding->output_count == 0);
}

const char *df_version() { return DROPFORGE_VERSION; }

const DfFixIt *df_last_fix_it() { return lastFixIt.option ? &lastFixIt : nullptr; }

DfStatus df_gpu_check(DfError *error) {
  return catchAsStatus(error, true, [] {
    if constexpr (DROPFORGE_CUDA)
      checkGpu();
    else
      fail(DF_DEVICE_FAILED, "this runtime was built without the headers of CUDA 13 and cuDNN 9");
  });
}

const char *df_element_name(DfElementType type) {
  const dropforge::Element *element = dropforge::findElement(type);
  return element ? element->name : nullptr;
}

size_t df_element_size(DfElementType type) {
  const dropforge::Element *element = dropforge::findElement(type);
  return element ? element->getBytes() : 0;
}

size_t df_tensor_size(const DfTensor *tensor) {
  size_t bytes = df_element_size(tensor->type);
  for (int64_t size : std::span(tensor->shape, tensor->rank))
    bytes *= size;
  return bytes;
}

DfStatus df_module_load(const char *path, DfModule **module, DfError *error) {
  return catchAsStatus(error, path && module,
                       [&] { *module = new DfModule{std::make_shared<Module>(path)}; });
}

DfStatus df_module_load_memory(const void *data, size_t size, DfModule **module, DfError *error) {
  std::span bytes(static_cast<const char *>(data), size);
  return catchAsStatus(error, data && module,
                       [&] { *module = new DfModule{std::make_shared<Module>(bytes)}; });
}

DfStatus df_module_load_linked(const DfLinkedModule *linked, DfModule **module, DfError *error) {
  return catchAsStatus(error, linked && module,
                       [&] { *module = new DfModule{std::make_shared<Module>(*linked)}; });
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

const DfStateSpec *df_module_state(const DfModule *module, size_t index) {
  return findAt((*module)->getStates(), index);
}

const DfVariableSpec *df_module_variable(const DfModule *module, size_t index) {
  return findAt((*module)->getVariables(), index);
}

const DfMetadata *df_module_metadata(const DfModule *module, size_t index) {
  return findAt((*module)->getMetadata(), index);
}

DfStatus df_session_create(const DfModule *module, int threads, DfSession **session,
                           DfError *error) {
  return catchAsStatus(error, module && session, [&] {
    if ((*module)->getRecipe())
      fail(DF_INVALID_ARGUMENT,
           "the module trains, and holds only its initial weights; use "
           "df_session_create_from_checkpoint, or df_session_create_untrained");
    *session = new DfSession(*module, {.threads = threads});
  });
}

DfStatus df_session_create_from_checkpoint(const DfModule *module, int threads, const char *path,
                                           DfSession **session, DfError *error) {
  return catchAsStatus(error, module && path && session, [&] {
    auto made = std::make_unique<DfSession>(*module, DeviceOptions{.threads = threads});
    made->loadCheckpoint(path);
    *session = made.release();
  });
}

DfStatus df_session_create_untrained(const DfModule *module, int threads, DfSession **session,
                                     DfError *error) {
  return catchAsStatus(error, module && session,
                       [&] { *session = new DfSession(*module, {.threads = threads}); });
}

void df_session_release(DfSession *session) { delete session; }

int df_session_threads(const DfSession *session) { return getDevice(session).getThreadCount(); }

DfStatus df_session_borrow_threads(DfSession *session, DfParallel parallel, int threads,
                                   DfError *error) {
  return catchAsStatus(error, session && parallel,
                       [&] { session->borrowThreads(parallel, threads); });
}

void df_session_set_seed(DfSession *session, uint64_t seed, uint32_t stream) {
  session->setSeed(seed, stream);
}

uint64_t df_session_seed(const DfSession *session) { return session->getSeed(); }

DfStatus df_session_run(DfSession *session, const DfTensor *inputs, size_t input_count,
                        DfError *error) {
  return catchAsStatus(error, session && (inputs || input_count == 0), [&] {
    Lane::Claim lane = session->claimFirstLane();
    session->run(*lane, lane->adopt(inputs, input_count), {});
  });
}

DfStatus df_session_run_bound(DfSession *session, const DfBinding *binding, DfError *error) {
  return catchAsStatus(error, session && isComplete(binding), [&] {
    Lane::Claim lane = session->claimFirstLane();
    session->run(*lane, lane->adoptInputs(*binding), lane->adoptOutputs(*binding));
  });
}

DfStatus df_session_serve(DfSession *session, const DfRequest *request, DfBuffer **outputs,
                          DfError *error) {
  return catchAsStatus(error, session && request && isComplete(&request->binding), [&] {
    const Module &module = session->firstLane.instance.getModule();
    std::span buffers(outputs, outputs ? module.getOutputs().size() : 0);
    std::ranges::fill(buffers, nullptr);
    try {
      session->serve(*request, [&](Lane &lane) {
        for (size_t index = 0; index < buffers.size(); ++index)
          buffers[index] = takeOutput(lane, index).release();
      });
    } catch (...) {
      for (DfBuffer *&buffer : buffers)
        df_buffer_release(std::exchange(buffer, nullptr));
      throw;
    }
  });
}

DfStatus df_session_wait(DfSession *session, DfError *error) {
  return catchAsStatus(error, session != nullptr, [&] { getDevice(session).wait(); });
}

int df_session_gpu(const DfSession *session) {
  std::shared_ptr<GpuInterop> gpu = getDevice(session).getInterop();
  return gpu ? gpu->getGpu() : -1;
}

const DfTensor *df_session_output(const DfSession *session, size_t index) {
  return findAt(session->firstLane.main.getOutputs(), index);
}

DfBuffer *df_session_take_output(DfSession *session, size_t index) {
  std::unique_ptr<DfBuffer> buffer;
  if (df_session_output(session, index))
    ignoreFailure([&] { buffer = takeOutput(session->firstLane, index); });
  return buffer.release();
}

const DfTensor *df_buffer_tensor(const DfBuffer *buffer) { return &buffer->tensor; }

void df_buffer_release(DfBuffer *buffer) { delete buffer; }

DfStatus df_buffer_use_in_stream(DfBuffer *buffer, void *cuda_stream, DfError *error) {
  return catchAsStatus(error, buffer != nullptr, [&] {
    if (CallerStream stream(cuda_stream); buffer->gpu) {
      buffer->gpu->publishTo(stream);
      buffer->lease.useIn(stream.handle);
    }
  });
}

DfStatus df_buffer_read(const DfBuffer *buffer, void *data, size_t size, DfError *error) {
  return catchAsStatus(error, buffer && (data || size == 0), [&] {
    if (size_t bytes = df_tensor_size(&buffer->tensor); size != bytes)
      fail(DF_INVALID_ARGUMENT, "the buffer has ", bytes, " bytes, but the room for it has ", size);
    if (buffer->gpu)
      buffer->gpu->read(data, buffer->lease.getData(), size);
    else
      std::copy_n(static_cast<char *>(buffer->lease.getData()), size, static_cast<char *>(data));
  });
}

void df_session_set_cuda_graphs(DfSession *session, int enabled) {
  getDevice(session).usesGraphs = enabled != 0;
}

const DfGraphCounts *df_session_graph_counts(const DfSession *session) {
  return &getDevice(session).graphCounts;
}

void df_session_reset(DfSession *session) { session->firstLane.instance.getSessionState().reset(); }

DfStatus df_session_rewind(DfSession *session, int64_t length, DfError *error) {
  return catchAsStatus(error, session != nullptr,
                       [&] { session->firstLane.instance.getSessionState().rewind(length); });
}

const DfTensor *df_session_state(const DfSession *session, size_t index) {
  return findAt(session->firstLane.instance.getSessionState().describe(), index);
}

DfStatus df_session_get_state(const DfSession *session, const char *name, void *data, size_t size,
                              DfError *error) {
  return catchAsStatus(error, session && name && (data || size == 0), [&] {
    session->firstLane.instance.getSessionState().get(name, data, size);
  });
}

DfStatus df_session_set_state(DfSession *session, const DfTensor *values, size_t count,
                              DfError *error) {
  return catchAsStatus(error, session && (values || count == 0),
                       [&] { session->firstLane.instance.getSessionState().set({values, count}); });
}

void df_session_set_profiling(DfSession *session, int enabled) {
  session->firstLane.instance.getProfile().setEnabled(enabled != 0);
}

const DfKernelProfile *df_session_profile(const DfSession *session, size_t index) {
  return findAt(session->firstLane.instance.getProfile().getKernels(), index);
}

const DfKernelEvent *df_session_event(const DfSession *session, size_t index) {
  return findAt(session->firstLane.instance.getProfile().getEvents(), index);
}
