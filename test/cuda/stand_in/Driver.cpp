// The simulated CUDA driver: contexts, memory and kernel launches.
//
// Device memory is mapped twice. It is inaccessible at the addresses that the runtime sees, so that
// the host crashes if it touches those, and writable at other addresses for the stand-in.

#include "test/cuda/stand_in/Driver.h"

#include "test/cuda/stand_in/Ptx.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cstring>
#include <fstream>
#include <memory>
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
  char *allocate(size_t size, int gpu) {
    const char *capacity = std::getenv("STAND_IN_MEMORY");
    if (size > (capacity ? std::stoull(capacity) : size_t(8) << 30) ||
        next + size + 2 * page > span)
      return nullptr;
    size_t offset = std::exchange(next, (next + size) / page * page + 2 * page);
    sizes[offset] = size;
    gpus[offset] = gpu;
    std::memset(host + offset, 0xff, size);
    return device + offset;
  }

  void release(const void *address) {
    auto found = sizes.find(getOffset(address));
    require(found != sizes.end(), "the address was not allocated, or is already free");
    madvise(host + found->first, (found->second / page + 1) * page, MADV_REMOVE);
    gpus.erase(found->first);
    sizes.erase(found);
  }

  /// The GPU of the live allocation that holds `address`, or -1.
  int findGpu(const void *address) const {
    auto after = sizes.upper_bound(getOffset(address));
    if (after == sizes.begin())
      return -1;
    auto [offset, size] = *std::prev(after);
    return getOffset(address) - offset < size ? gpus.at(offset) : -1;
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
  std::map<size_t, int> gpus;
};

Memory &getMemory() {
  static Memory memory;
  return memory;
}

/// The handle of a GPU's context is the address of its element.
std::array<char, 64> contexts;
thread_local CUcontext current = nullptr;
int openedGpu = 0;

void *toPointer(CUdeviceptr address) { return std::bit_cast<void *>(address); }

/// The sizes of the pinned allocations, by their addresses.
std::map<uintptr_t, size_t> pinned;

bool isPinned(const void *address, size_t size) {
  auto after = pinned.upper_bound(uintptr_t(address));
  return after != pinned.begin() &&
         uintptr_t(address) + size <= std::prev(after)->first + std::prev(after)->second;
}

/// Queues a copy to or from the `size` bytes at `host`, and logs whether those are pageable.
void enqueueHostCopy(CUstream stream, const void *host, size_t size, std::function<void()> copy) {
  requireHost(host);
  bool wasPinned = isPinned(host, size);
  log(wasPinned ? "a copy of pinned memory" : "a copy of pageable memory");
  if (!wasPinned)
    forbidInCapture(findStream(stream), "a graph cannot copy pageable memory");
  enqueue(findStream(stream), [=, copy = std::move(copy)] {
    require(!wasPinned || isPinned(host, size), "pinned memory was freed before its copy");
    copy();
  });
}

/// Plants the mistakes that a runtime could make while it captures a launch.
void plantInCapture(CUstream stream) {
  if (isPlanted("wait_in_capture"))
    drain(stream);
  if (isPlanted("allocation_in_capture"))
    forbidDuringCaptures("memory cannot be allocated during a capture");
  if (isPlanted("pageable_copy_in_capture"))
    enqueueHostCopy(stream, &openedGpu, 1, [] {});
}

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
EXPORT(cuDevicePrimaryCtxRetain, [](CUcontext *context, CUdevice device) {
  *context = reinterpret_cast<CUcontext>(&contexts.at(device));
});
EXPORT(cuDevicePrimaryCtxRelease, [](CUdevice) {});
EXPORT(cuCtxSetCurrent, [](CUcontext context) { current = context; });
EXPORT(cuCtxGetCurrent, [](CUcontext *context) { *context = current; });
EXPORT(cuCtxSynchronize, [] {
  requireContext();
  forbidDuringCaptures("the host cannot wait for a context during a capture");
  drainAll();
});

EXPORT(cuMemAlloc, [](CUdeviceptr *address, size_t size) {
  int gpu = requireContext();
  forbidDuringCaptures("memory cannot be allocated during a capture");
  require(size > 0, "an allocation must not be empty");
  *address =
      CUdeviceptr(getMemory().allocate(size - (isPlanted("short_allocation") && size > 256), gpu));
  return *address ? CUDA_SUCCESS : CUDA_ERROR_OUT_OF_MEMORY;
});
/// As NVIDIA's does, this waits for the whole GPU.
EXPORT(cuMemFree, [](CUdeviceptr address) {
  forbidDuringCaptures("memory cannot be freed during a capture");
  drainAll();
  getMemory().release(toPointer(address));
});
EXPORT(cuMemHostAlloc, [](void **address, size_t size, unsigned) {
  requireContext();
  forbidDuringCaptures("memory cannot be allocated during a capture");
  *address = ::operator new(size);
  pinned[uintptr_t(*address)] = size;
});
EXPORT(cuMemFreeHost, [](void *address) {
  forbidDuringCaptures("memory cannot be freed during a capture");
  require(pinned.erase(uintptr_t(address)) == 1, "the address is not one of pinned memory");
  ::operator delete(address);
});
EXPORT(cuPointerGetAttributes,
       [](unsigned count, CUpointer_attribute *names, void **values, CUdeviceptr address) {
         int gpu = getMemory().findGpu(toPointer(address));
         int hostType = isPinned(toPointer(address), 1) ? CU_MEMORYTYPE_HOST : 0;
         std::map<CUpointer_attribute, int> known = {
             {CU_POINTER_ATTRIBUTE_MEMORY_TYPE, gpu >= 0 ? CU_MEMORYTYPE_DEVICE : hostType},
             {CU_POINTER_ATTRIBUTE_IS_MANAGED, 0},
             {CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, gpu >= 0 ? gpu : CU_DEVICE_INVALID}};
         for (unsigned index = 0; index < count; ++index)
           *static_cast<int *>(values[index]) = known.at(names[index]);
       });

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
  enqueueHostCopy(stream, host, size,
                  [=] { std::memcpy(toHostView(toPointer(address), size), host, size); });
});
EXPORT(cuMemcpyDtoHAsync, [](void *host, CUdeviceptr address, size_t size, CUstream stream) {
  enqueueHostCopy(stream, host, size,
                  [=] { std::memcpy(host, toHostView(toPointer(address), size), size); });
  std::memset(host, 0, size);
});
/// This waits only for the default stream.
EXPORT(cuMemcpyDtoH, [](void *host, CUdeviceptr address, size_t size) {
  drain(findStream(CU_STREAM_LEGACY));
  std::memcpy(const_cast<void *>(requireHost(host)), toHostView(toPointer(address), size), size);
});

EXPORT(cuMemcpyDtoDAsync, [](CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream) {
  enqueue(findStream(stream), [=] {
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
  if (isCapturing(stream))
    plantInCapture(stream);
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

int getGpu() { return openedGpu; }

int requireContext() {
  size_t gpu = uintptr_t(current) - uintptr_t(contexts.data());
  require(gpu < contexts.size() && !isPlanted("no_context"), "this thread has no current context");
  return int(gpu);
}

} // namespace standin
