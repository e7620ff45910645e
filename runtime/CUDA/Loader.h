// Finding one of NVIDIA's libraries, and its functions.

#ifndef DROPFORGE_RUNTIME_CUDA_LOADER_H
#define DROPFORGE_RUNTIME_CUDA_LOADER_H

#include <cstddef>
#include <string_view>

namespace dropforge::runtime::cuda {

/// Throws a `Failure` that names the function, unless the status is success.
template <typename Status>
void check(Status status, const char *function);

/// A function of a library. Calling it checks its status.
template <typename Signature>
struct Function {
  template <typename... Arguments>
  void operator()(const Arguments &...arguments) const {
    check(unchecked(arguments...), name);
  }

  /// For a function that gives no status, or a failure that the caller handles or cannot report.
  Signature *unchecked;
  const char *name;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define DF_DECLARE_FUNCTION(function) Function<decltype(::function)> function;

class Loader {
public:
  /// `advice` says what to install.
  Loader(const char *file, const char *advice);

  template <typename Signature>
  void bind(Function<Signature> &function, const char *name) const {
    function = {reinterpret_cast<Signature *>(find(name)), name};
  }

  void requireVersion(size_t found, size_t oldest) const;
  /// cuDNN ends the process if it lacks one of its parts.
  void requireBeside(void *function, std::string_view part) const;

private:
  using Finder = void *(const char *);

  void *find(const char *name) const;

  const char *file, *advice;
  void *handle = nullptr; ///< It is never closed: these libraries have threads of their own.
  Finder *findInStandIn = nullptr;
};

// The headers define some names as macros for versioned ones, which this expands before it quotes.
#define DF_QUOTE(name) #name
#define DF_BIND(function) loader.bind(table.function, DF_QUOTE(function));

} // namespace dropforge::runtime::cuda

#endif
