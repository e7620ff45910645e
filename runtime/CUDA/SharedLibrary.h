// Finding one of NVIDIA's libraries, and its functions.

#ifndef DROPFORGE_RUNTIME_CUDA_SHAREDLIBRARY_H
#define DROPFORGE_RUNTIME_CUDA_SHAREDLIBRARY_H

#include <cstddef>
#include <functional>
#include <string>
#include <vector>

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

/// One copy of a shared library. Its methods throw a `Failure` that says what is wrong with it.
class Library {
public:
  /// Offers each copy of the `files` that it finds to `accept`, until that throws no `Failure`. If
  /// none suits, the message is "cuda needs " and the `advice`, with the reason for each copy.
  static void search(const std::vector<std::string> &files, std::string_view advice,
                     const std::function<void(const Library &)> &accept);

  template <typename Signature>
  void bind(Function<Signature> &function, const char *name) const {
    function = {reinterpret_cast<Signature *>(find(name)), name};
  }

  // A part is a file beside the library, which the library loads by its bare name when it needs it.
  /// Opens a part in a linker namespace of its own. cuDNN's parts cannot be unloaded, so that of a
  /// rejected copy would otherwise serve the next copy too.
  void inspectPart(std::string_view part,
                   const std::function<void(const Library &)> &inspect) const;
  /// Loads them now, so that the library neither gets another copy's nor aborts for lack of one.
  void loadParts(std::initializer_list<std::string_view> parts) const;

private:
  using Finder = void *(const char *);

  void *find(const char *name) const;
  std::string locatePart(std::string_view part) const;

  void *handle = nullptr;
  Finder *findInStandIn = nullptr;
};

// The headers define some names as macros for versioned ones, which this expands before it quotes.
#define DF_QUOTE(name) #name
#define DF_BIND(function) library.bind(table.function, DF_QUOTE(function));

} // namespace dropforge::runtime::cuda

#endif
