// A stand-in for NVIDIA's driver and libraries, for tests only. It enforces their contracts, is as
// awkward as those allow, and computes on the host. docs/cuda.md says what that can prove.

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

/// Work waits here until the stream is synchronised.
struct CUstream_st {
  std::deque<std::function<void()>> queue;
  /// These depend on other processes, and say whether they have ended.
  std::deque<std::function<bool()>> transfers;
};

namespace standin {

/// A broken contract.
struct Violation : std::runtime_error {
  using runtime_error::runtime_error;
};

inline void require(bool holds, const char *rule) {
  if (!holds)
    throw Violation(rule);
}

/// Appends a line to the file that `STAND_IN_LOG` names, if any.
void log(const std::string &line);
/// Whether `STAND_IN_FAULT` asks to behave as if the runtime had made this mistake.
bool isPlanted(const char *fault);

/// The number that an environment variable holds, or else `usual`.
int getSetting(const char *name, int usual);
/// The simulated GPU's, such as 90.
inline int getArchitecture() { return getSetting("STAND_IN_ARCHITECTURE", 90); }
inline int getDriverVersion() { return getSetting("STAND_IN_DRIVER", 13000); }

/// The host's view of device memory, which must lie within one live allocation.
char *reach(const void *address, size_t size, size_t alignment = 1);
/// Fails unless the address is the host's.
const void *requireHost(const void *address);
/// Fills device memory with NaNs.
void poison(const void *address, size_t size);

void enqueue(CUstream stream, std::function<void()> work);
/// Runs what is queued, but not its transfers.
void drain(CUstream stream);
/// The GPU that this process has opened.
int getGpu();

/// Runs `action` under the stand-in's lock. A violation is printed, and gives `failure`.
int guard(const char *function, int failure, const std::function<int()> &action);

std::map<std::string, void *> &getFunctions();

/// Offers `Body` under `name`. It returns nothing, or a status. `Line` tells apart two offers of
/// one body.
template <auto Body, int Failure, int Line>
struct Offer;
template <typename Result, typename... Arguments, Result (*Body)(Arguments...), int Failure,
          int Line>
struct Offer<Body, Failure, Line> {
  explicit Offer(const char *own) {
    name = own;
    getFunctions()[name] = reinterpret_cast<void *>(call);
  }

  /// Each library's status is an enumeration of its own, which a sanitizer tells from `int`.
  [[clang::no_sanitize("function")]] static int call(Arguments... arguments) {
    return guard(name, Failure, [&]() -> int {
      if constexpr (std::is_void_v<Result>)
        return Body(arguments...), 0;
      else
        return Body(arguments...);
    });
  }

  static inline const char *name;
};

// The headers define some names as macros for versioned ones, which this expands before it quotes.
#define STAND_IN_QUOTE(name) #name
#define STAND_IN_OFFER(name, failure, ...)                                                         \
  const Offer<+__VA_ARGS__, failure, __LINE__> offer##name(STAND_IN_QUOTE(name))

/// Numbers of one of the four floating-point types, in device memory.
class Numbers {
public:
  enum Type : uint8_t { Float, Double, Half, BFloat };

  Numbers(const void *address, Type type, size_t count, size_t alignment = 1);
  static size_t getSize(Type type) { return type == Double ? 8 : type == Float ? 4 : 2; }
  /// A factor such as alpha, which lies on the host.
  static double readFactor(const void *address, Type type);

  std::vector<double> read(bool roundsToTf32 = false) const;
  void write(const std::vector<double> &values) const;

private:
  char *data;
  Type type;
  size_t count;
};

} // namespace standin

#endif
