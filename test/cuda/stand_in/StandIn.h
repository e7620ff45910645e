// A simulated GPU for tests: a stand-in for NVIDIA's driver, cuDNN, cuBLASLt and NCCL, which
// computes on the host. docs/cuda.md says what that can and cannot show.
//
// It refuses every call that breaks a documented contract. Where a contract leaves something open,
// it makes the least convenient choice: work runs as late as it may, new memory holds NaNs, and
// unspecified layouts are scrambled. This header has what all of its parts share.

#ifndef DROPFORGE_TEST_CUDA_STAND_IN_STANDIN_H
#define DROPFORGE_TEST_CUDA_STAND_IN_STANDIN_H

#include <cuda.h>

#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <stdexcept>
#include <string>
#include <vector>

/// A stream. Its work waits in `queue` until the stream is synchronised or queried.
struct CUstream_st {
  std::deque<std::function<void()>> queue;
  /// NCCL's collectives, which depend on other processes. Each returns whether it has ended.
  std::deque<std::function<bool()>> transfers;
  int gpu = 0;
};

namespace standin {

/// Is thrown when the runtime breaks a contract, or uses what the stand-in lacks.
struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void require(bool holds, const char *rule) {
  if (!holds)
    throw Violation(rule);
}

/// Appends a line to the file that `STAND_IN_LOG` names, if any.
void log(const std::string &line);
/// Whether `STAND_IN_FAULT` names `fault`. The stand-in then behaves as if the runtime had made
/// that mistake, which lets a test show that the mistake would be caught.
bool isPlanted(const char *fault);

/// The number that an environment variable holds, or else `fallback`.
int getSetting(const char *name, int fallback);
/// The simulated GPU's compute capability, such as 90.
inline int getArchitecture() { return getSetting("STAND_IN_ARCHITECTURE", 90); }
inline int getDriverVersion() { return getSetting("STAND_IN_DRIVER", 13000); }

/// The address at which the host can access `size` bytes of device memory. They must be aligned,
/// and lie within one live allocation.
char *toHostView(const void *address, size_t size, size_t alignment = 1);
/// Fails unless the address is the host's.
const void *requireHost(const void *address);
/// Fills device memory with NaNs.
void poison(const void *address, size_t size);

/// Appends `work` to a stream, which must be live. If the stream is capturing, the work goes into
/// the graph instead, and each replay runs a copy of it. So it must hold its arguments by value.
void enqueue(CUstream stream, std::function<void()> work);
/// Runs a stream's queued work, but does not wait for its transfers.
void drain(CUstream stream);
/// The index of the GPU that this process has opened.
int getGpu();

/// Logs a call of `function`, and runs `action` under the stand-in's lock. A violation is printed,
/// and gives the status `failure`.
int runLocked(const char *function, int failure, const std::function<int()> &action);

/// The functions that the stand-in implements, by NVIDIA's names.
std::map<std::string, void *> &getFunctions();

/// A static object of this type registers `Body` as a function of the stand-in. `Body` returns a
/// status, or nothing if it always succeeds. `Line` tells apart two exports of one body.
template <auto Body, int Failure, int Line>
struct Export;
template <typename Result, typename... Arguments, Result (*Body)(Arguments...), int Failure,
          int Line>
struct Export<Body, Failure, Line> {
  explicit Export(const char *own) {
    name = own;
    getFunctions()[name] = reinterpret_cast<void *>(call);
  }

  /// Each library's status is an enumeration of its own, which a sanitizer tells from `int`.
  [[clang::no_sanitize("function")]] static int call(Arguments... arguments) {
    return runLocked(name, Failure, [&]() -> int {
      if constexpr (std::is_void_v<Result>)
        return Body(arguments...), 0;
      else
        return Body(arguments...);
    });
  }

  static inline const char *name;
};

// NVIDIA's headers define some names as macros for versioned ones, such as cuMemAlloc_v2. Going
// through STAND_IN_QUOTE expands those before they become strings.
#define STAND_IN_QUOTE(name) #name
#define STAND_IN_EXPORT(name, failure, ...)                                                        \
  const Export<+__VA_ARGS__, failure, __LINE__> export##name(STAND_IN_QUOTE(name))

/// A view of an array in device memory, of any of the four floating-point types, as doubles.
class DeviceArray {
public:
  enum Type : uint8_t { Float, Double, Half, BFloat };

  DeviceArray(const void *address, Type type, size_t count, size_t alignment = 1);
  static size_t getSize(Type type) { return type == Double ? 8 : type == Float ? 4 : 2; }
  /// Reads a scalar such as alpha from the host: a double for `Double` data, and else a float.
  static double readScalar(const void *address, Type type);

  std::vector<double> read(bool roundsToTf32 = false) const;
  void write(const std::vector<double> &values) const;

private:
  char *data;
  Type type;
  size_t count;
};

} // namespace standin

#endif
