// Searches for a usable copy of one of NVIDIA's shared libraries, and binds its functions.

#ifndef DROPFORGE_RUNTIME_CUDA_SHAREDLIBRARY_H
#define DROPFORGE_RUNTIME_CUDA_SHAREDLIBRARY_H

#include <cstddef>
#include <filesystem>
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

  /// The raw function, for one that returns no status, or a caller that handles or ignores it.
  Signature *unchecked;
  const char *name;
};

// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a name.
#define DF_DECLARE_FUNCTION(function) Function<decltype(::function)> function;

/// The library or the program that holds the runtime.
std::filesystem::path findOwnFile();

/// One copy of a shared library. Its methods throw a `Failure` that says what is wrong with it.
class Library {
public:
  /// Passes each copy of the `files` that it finds to `accept`, until `accept` throws no `Failure`.
  /// If no copy suits, the message is "cuda needs " and the `advice`, with the reason for each
  /// copy.
  static void search(const std::vector<std::string> &files, std::string_view advice,
                     const std::function<void(const Library &)> &accept);

  /// Null if the library lacks the function.
  void *findIfAny(const char *name) const;
  template <typename Signature>
  void bind(Function<Signature> &function, const char *name) const {
    function = {reinterpret_cast<Signature *>(find(name)), name};
  }

  /// Passes one of the library's parts to `inspect`. A part is a file beside the library, which the
  /// library loads by its bare name when it needs it.
  ///
  /// The part is opened in a linker namespace of its own. cuDNN's parts cannot be unloaded, so the
  /// part of a rejected copy would otherwise serve the next copy too.
  void inspectPart(std::string_view part,
                   const std::function<void(const Library &)> &inspect) const;
  /// Loads the `parts` now, so that the library neither picks up another copy's parts later, nor
  /// aborts the process for lack of one.
  void loadParts(std::initializer_list<std::string_view> parts) const;

private:
  using Finder = void *(const char *);

  void *find(const char *name) const;
  std::string locatePart(std::string_view part) const;

  void *handle = nullptr;
  /// Replaces `dlsym` if the library is the tests' simulated GPU.
  Finder *findInStandIn = nullptr;
};

// NVIDIA's headers define some names as macros for versioned ones, such as cuMemAlloc_v2. Going
// through DF_QUOTE expands those before they become strings.
#define DF_QUOTE(name) #name
#define DF_BIND(function) library.bind(table.function, DF_QUOTE(function));

} // namespace dropforge::runtime::cuda

#endif
