#include "plugin/CompilerProcess.h"

#include "lib/Support/Text.h"
#include "plugin/Messages.h"

#include <csignal>
#include <fstream>

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

namespace dropforge::plugin {
namespace {

namespace fs = std::filesystem;

std::string readFile(const fs::path &path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

/// Runs a program with its output in `log`, and returns its status as `waitpid` gives it.
int spawnAndWait(std::vector<std::string> arguments, const fs::path &log) {
  std::vector<char *> pointers;
  pointers.reserve(arguments.size() + 1);
  for (std::string &argument : arguments)
    pointers.push_back(argument.data());
  pointers.push_back(nullptr);

  posix_spawn_file_actions_t files;
  posix_spawn_file_actions_init(&files);
  posix_spawn_file_actions_addopen(&files, STDOUT_FILENO, log.c_str(), O_WRONLY | O_CREAT | O_TRUNC,
                                   0600);
  posix_spawn_file_actions_adddup2(&files, STDOUT_FILENO, STDERR_FILENO);
  // The compiler waits for its linker, which it could not if it inherited an ignored SIGCHLD.
  sigset_t signals;
  sigemptyset(&signals);
  sigaddset(&signals, SIGCHLD);
  posix_spawnattr_t attributes;
  posix_spawnattr_init(&attributes);
  posix_spawnattr_setsigdefault(&attributes, &signals);
  posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGDEF);

  pid_t child = 0;
  int error = posix_spawn(&child, pointers[0], &files, &attributes, pointers.data(), environ);
  posix_spawnattr_destroy(&attributes);
  posix_spawn_file_actions_destroy(&files);
  if (error)
    throw std::system_error(error, std::generic_category(), "cannot start " + arguments[0]);
  // If the host reaps its children itself, this still ends with the child, but gets no status.
  int status = 0;
  while (waitpid(child, &status, 0) < 0 && errno == EINTR) {
  }
  return status;
}

} // namespace

fs::path findLibraryFolder() {
  // The first call is made while the library is registered, before a relative path can go stale.
  static const fs::path folder = [] {
    Dl_info library = {};
    dladdr(reinterpret_cast<void *>(findLibraryFolder), &library);
    return fs::canonical(library.dli_fname).parent_path();
  }();
  return folder;
}

CompilerProcess::~CompilerProcess() {
  if (std::error_code ignored; !folder.empty())
    fs::remove_all(folder, ignored);
}

fs::path CompilerProcess::getPath(const char *file) {
  if (folder.empty()) {
    std::string name = fs::absolute(fs::temp_directory_path()) / "dropforge-XXXXXX";
    if (!mkdtemp(name.data()))
      throw std::system_error(errno, std::generic_category(), "cannot write " + name);
    folder = name;
  }
  return folder / file;
}

std::vector<Message> CompilerProcess::run(std::string_view model,
                                          std::vector<std::string> arguments) {
  fs::path reply = getPath(replyFile), log = getPath("log");
  fs::remove(reply);
  if (!(std::ofstream(getPath(modelFile), std::ios::binary) << model << std::flush))
    throw std::system_error(errno, std::generic_category(), "cannot write in " + folder.string());
  arguments.insert(arguments.begin(),
                   {findLibraryFolder() / "dropforge/dropforge-plugin-compile", folder});
  int status = spawnAndWait(std::move(arguments), log);
  if (fs::exists(reply))
    return decodeMessages(readFile(reply));

  constexpr size_t longestLog = 1000;
  std::string output = text::printable(readFile(log).substr(0, longestLog));
  if (!WIFSIGNALED(status))
    throw std::runtime_error("the compiler failed: " + output);
  std::string ending = "the compiler ended with signal " + std::to_string(WTERMSIG(status));
  // Only a crash is a reason to try again with fewer nodes. Other signals come from outside.
  if (WTERMSIG(status) != SIGSEGV && WTERMSIG(status) != SIGABRT)
    throw std::runtime_error(ending);
  return {{Message::Error, ending + ": " + output, ""}};
}

CompileResult CompilerProcess::compile(std::string_view model, const Settings &settings) {
  std::vector<std::string> arguments = settings.compileArguments;
  arguments.insert(arguments.begin(), "module");
  CompileResult result;
  result.messages = run(model, std::move(arguments));
  for (const Message &message : result.messages)
    if (message.severity == Message::Error && result.error.empty())
      result.error = message.text;
  return result;
}

std::vector<std::string> CompilerProcess::findMissingOps(std::string_view model, size_t count) {
  std::vector<std::string> reasons;
  for (const Message &answer : run(model, {"nodes", std::to_string(count)})) {
    if (answer.severity == Message::Error && answer.code == DiagnosticCode::Other)
      throw std::runtime_error(answer.text);
    reasons.push_back(answer.text);
  }
  return reasons;
}

} // namespace dropforge::plugin
