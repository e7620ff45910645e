// The simulated CUDA driver: memory, streams, events and kernel launches.
//
// Device memory is mapped twice. It is inaccessible at the addresses that the runtime sees, so that
// the host crashes if it touches those, and writable at other addresses for the stand-in.

#include "test/cuda/stand_in/Ptx.h"
#include "test/cuda/stand_in/StandIn.h"

#include <algorithm>
#include <bit>
#include <cstring>
#include <fstream>
#include <memory>
#include <set>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

namespace standin {
namespace {

class Memory {
public:
  Memory() {
    int file = memfd_create("stand-in", MFD_CLOEXEC);
    require(ftruncate(file, span) == 0, "the host has no room for the device's memory");
    device =
        static_cast<char *>(mmap(nullptr, span, PROT_NONE, MAP_SHARED | MAP_NORESERVE, file, 0));
    host = static_cast<char *>(
        mmap(nullptr, span, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_NORESERVE, file, 0));
    close(file);
  }

  /// Returns null if there is no room. Addresses are never reused, so a use after free is always
  /// caught.
  char *allocate(size_t size) {
    const char *capacity = std::getenv("STAND_IN_MEMORY");
    if (size > (capacity ? std::stoull(capacity) : size_t(8) << 30) ||
        next + size + 2 * page > span)
      return nullptr;
    size_t offset = std::exchange(next, (next + size) / page * page + 2 * page);
    sizes[offset] = size;
    std::memset(host + offset, 0xff, size);
    return device + offset;
  }

  void release(const void *address) {
    auto found = sizes.find(getOffset(address));
    require(found != sizes.end(), "the address was not allocated, or is already free");
    madvise(host + found->first, (found->second / page + 1) * page, MADV_REMOVE);
    sizes.erase(found);
  }

  char *toHostView(const void *address, size_t size) {
    require(getOffset(address) < span, "a host address is used as device memory");
    auto after = sizes.upper_bound(getOffset(address));
    require(after != sizes.begin() &&
                getOffset(address) + size <= std::prev(after)->first + std::prev(after)->second,
            "an access lies outside every live allocation");
    return host + getOffset(address);
  }

  size_t getOffset(const void *address) const { return uintptr_t(address) - uintptr_t(device); }
  static constexpr size_t span = size_t(1) << 38, page = 4096;

private:
  char *device, *host;
  size_t next = page;
  std::map<size_t, size_t> sizes;
};

Memory &getMemory() {
  static Memory memory;
  return memory;
}

std::set<CUstream> streams;
thread_local CUcontext current = nullptr;

/// The only context's handle is the address of `streams`.
void requireContext() {
  require(static_cast<void *>(current) == &streams && !isPlanted("no_context"),
          "this thread has no current context");
}

void *toPointer(CUdeviceptr address) { return std::bit_cast<void *>(address); }

void runNext(CUstream stream) {
  std::function<void()> work = std::move(stream->queue.front());
  stream->queue.pop_front();
  work();
}

/// An event refers to the point in a stream at which it was last recorded.
struct Event {
  CUstream stream = nullptr;
  std::shared_ptr<bool> isReached;
};

int openedGpu = 0;

#define EXPORT(name, ...) STAND_IN_EXPORT(name, CUDA_ERROR_INVALID_VALUE, __VA_ARGS__)

EXPORT(cuInit, [](unsigned) { return isPlanted("no_gpu") ? CUDA_ERROR_NO_DEVICE : CUDA_SUCCESS; });
EXPORT(cuDriverGetVersion, [](int *version) { *version = getDriverVersion(); });
EXPORT(cuGetErrorString, [](CUresult status, const char **text) {
  *text = status == CUDA_ERROR_NO_DEVICE ? "no CUDA-capable device is detected"
                                         : "the stand-in refused the call";
});
EXPORT(cuDeviceGet, [](CUdevice *device, int ordinal) {
  require(ordinal < getSetting("STAND_IN_GPUS", 8), "there is no such GPU");
  log("GPU " + std::to_string(*device = openedGpu = ordinal));
});
EXPORT(cuDeviceGetCount, [](int *count) { *count = getSetting("STAND_IN_GPUS", 8); });
EXPORT(cuDeviceGetName,
       [](char *name, int size, CUdevice) { std::snprintf(name, size, "simulated H100"); });
EXPORT(cuDeviceGetAttribute, [](int *value, CUdevice_attribute attribute, CUdevice) {
  *value = attribute == CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR ? getArchitecture() / 10
                                                                     : getArchitecture() % 10;
});
EXPORT(cuDeviceGetUuid, [](CUuuid *id, CUdevice device) { *id = {{char(device)}}; });
EXPORT(cuDevicePrimaryCtxRetain,
       [](CUcontext *context, CUdevice) { *context = reinterpret_cast<CUcontext>(&streams); });
EXPORT(cuDevicePrimaryCtxRelease, [](CUdevice) {});
EXPORT(cuCtxSetCurrent, [](CUcontext context) { current = context; });
EXPORT(cuCtxGetCurrent, [](CUcontext *context) { *context = current; });

EXPORT(cuStreamCreate, [](CUstream *stream, unsigned) {
  requireContext();
  streams.insert(*stream = new CUstream_st);
});
EXPORT(cuStreamDestroy, [](CUstream stream) {
  drain(stream);
  streams.erase(stream);
  delete stream;
});
EXPORT(cuStreamSynchronize, [](CUstream stream) {
  if (isPlanted("missing_sync"))
    stream->queue.clear();
  drain(stream);
});

EXPORT(cuStreamQuery, [](CUstream stream) {
  drain(stream);
  if (isPlanted("missing_query"))
    stream->transfers.clear();
  // Each query ends at most one transfer, so that a caller which does not poll again is caught.
  if (!stream->transfers.empty() && stream->transfers.front()())
    stream->transfers.pop_front();
  return stream->transfers.empty() ? CUDA_SUCCESS : CUDA_ERROR_NOT_READY;
});

EXPORT(cuEventCreate, [](CUevent *event, unsigned) {
  requireContext();
  *event = reinterpret_cast<CUevent>(new Event);
});
EXPORT(cuEventDestroy, [](CUevent event) { delete reinterpret_cast<Event *>(event); });
EXPORT(cuEventRecord, [](CUevent event, CUstream stream) {
  auto isReached = std::make_shared<bool>();
  enqueue(stream, [isReached] { *isReached = true; });
  *reinterpret_cast<Event *>(event) = {stream, isReached};
});
EXPORT(cuStreamWaitEvent, [](CUstream stream, CUevent event, unsigned) {
  enqueue(stream, [point = *reinterpret_cast<Event *>(event)] {
    while (point.stream && !*point.isReached && !isPlanted("missing_event"))
      runNext(point.stream);
  });
});

EXPORT(cuMemAlloc, [](CUdeviceptr *address, size_t size) {
  requireContext();
  require(size > 0, "an allocation must not be empty");
  *address =
      CUdeviceptr(getMemory().allocate(size - (isPlanted("short_allocation") && size > 256)));
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
});
EXPORT(cuMemFree, [](CUdeviceptr address) { getMemory().release(toPointer(address)); });
EXPORT(cuMemsetD8Async, [](CUdeviceptr address, unsigned char value, size_t size, CUstream stream) {
  enqueue(stream, [=] { std::memset(toHostView(toPointer(address), size), value, size); });
});
EXPORT(cuMemsetD32Async, [](CUdeviceptr address, unsigned value, size_t count, CUstream stream) {
  enqueue(stream, [=] {
    std::fill_n(reinterpret_cast<unsigned *>(toHostView(toPointer(address), 4 * count, 4)), count,
                value);
  });
});
/// The host's bytes are read as late as the contract allows.
EXPORT(cuMemcpyHtoDAsync, [](CUdeviceptr address, const void *host, size_t size, CUstream stream) {
  requireHost(host);
  enqueue(stream, [=] { std::memcpy(toHostView(toPointer(address), size), host, size); });
});
EXPORT(cuMemcpyDtoHAsync, [](void *host, CUdeviceptr address, size_t size, CUstream stream) {
  std::memset(const_cast<void *>(requireHost(host)), 0, size);
  enqueue(stream, [=] { std::memcpy(host, toHostView(toPointer(address), size), size); });
});

EXPORT(cuMemcpyDtoDAsync, [](CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  enqueue(stream, [=] {
    std::memcpy(toHostView(toPointer(to), size), toHostView(toPointer(from), size), size);
  });
});

EXPORT(cuModuleLoadDataEx,
       [](CUmodule *module, const void *text, unsigned count, CUjit_option *names, void **values) {
         requireContext();
         if (const char *path = std::getenv("STAND_IN_LAST_PTX"))
           std::ofstream(path) << static_cast<const char *>(text);
         if (!isPlanted("refused_ptx")) {
           *module = reinterpret_cast<CUmodule>(new Program(static_cast<const char *>(text)));
           return CUDA_SUCCESS;
         }
         std::map<CUjit_option, void *> options;
         for (unsigned index = 0; index < count; ++index)
           options[names[index]] = values[index];
         std::snprintf(static_cast<char *>(options[CU_JIT_ERROR_LOG_BUFFER]),
                       uintptr_t(options[CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES]),
                       "ptxas application ptx input, line 5; fatal : a planted fault");
         return CUDA_ERROR_INVALID_PTX;
       });
EXPORT(cuModuleUnload, [](CUmodule module) {
  requireContext();
  delete reinterpret_cast<Program *>(module);
});
EXPORT(cuModuleGetFunction, [](CUfunction *function, CUmodule module, const char *name) {
  *function = reinterpret_cast<CUfunction>(&reinterpret_cast<Program *>(module)->kernels.at(name));
});
EXPORT(cuLaunchKernel, [](CUfunction function, unsigned blocks, unsigned blocksY, unsigned blocksZ,
                          unsigned threads, unsigned threadsY, unsigned threadsZ, unsigned,
                          CUstream stream, void **parameters, void **) {
  require(blocks > 0 && threads > 0 && threads <= 1024 && threads % 32 == 0,
          "the grid is not a valid one of whole warps");
  require(blocksY * blocksZ * threadsY * threadsZ == 1, "the stand-in runs only grids of one axis");
  const Kernel &kernel = *reinterpret_cast<Kernel *>(function);
  std::vector<uint64_t> values = kernel.prepareLaunch(parameters, threads);
  if (isPlanted("host_pointer"))
    values.back() = uintptr_t(parameters);
  enqueue(stream, [&kernel, values, blocks, threads] { kernel.run(values, blocks, threads); });
});

} // namespace

char *toHostView(const void *address, size_t size, size_t alignment) {
  require(uintptr_t(address) % alignment == 0, "an address is misaligned");
  return getMemory().toHostView(address, size);
}

const void *requireHost(const void *address) {
  require(address && getMemory().getOffset(address) >= Memory::span,
          "a device address is used as host memory");
  return address;
}

void poison(const void *address, size_t size) {
  if (size > 0)
    std::memset(toHostView(address, size), 0xff, size);
}

void drain(CUstream stream) {
  require(streams.contains(stream), "the stream is not a live one of the caller's own");
  while (!stream->queue.empty())
    runNext(stream);
}

int getGpu() { return openedGpu; }

void enqueue(CUstream stream, std::function<void()> work) {
  requireContext();
  require(streams.contains(stream), "the stream is not a live one of the caller's own");
  // STAND_IN_PLANS_ONLY drops all work. That lets a test plan the calls of real models, whose
  // kernels would take hours to interpret.
  if (!std::getenv("STAND_IN_PLANS_ONLY"))
    stream->queue.push_back(std::move(work));
}

} // namespace standin
