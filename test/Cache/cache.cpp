// The cache on its own, with a mock of the compiler that can be held up or killed at any moment.
// cache.test runs this, and checks what it prints.

#include "lib/Cache/Cache.h"
#include "lib/Support/OptionTable.h"

#include <algorithm>
#include <atomic>
#include <csignal>
#include <fstream>
#include <iostream>
#include <sstream>

#include <sys/file.h>
#include <sys/wait.h>

using namespace dropforge;
using namespace dropforge::cache;
using namespace std::chrono_literals;
namespace fs = std::filesystem;

namespace {

fs::path libraries;

Cache openCache(const std::string &folder) { return {CacheOptions{folder}, libraries}; }

void write(const fs::path &path, std::string_view bytes) { std::ofstream(path) << bytes; }

/// A compiler that calls `meanwhile`, and then writes "output".
CompileFunction mock(const std::function<void()> &meanwhile = [] {}) {
  return [=](const Hooks &) {
    meanwhile();
    std::string path = "output-" + std::to_string(gettid());
    write(path, "output");
    return Compiled{{}, path};
  };
}

/// Returns whether it was a hit.
bool fetch(const Cache &cache, const CompileFunction &compile = mock(),
           const CompileOptions &options = {}) {
  Outcome outcome = cache.fetchOrCompile(Digest(), "model", options, {}, compile);
  if (!outcome.entry)
    return false;
  std::ostringstream payload;
  outcome.entry->writePayload(payload);
  return payload.str() == "output";
}

long countFiles(const fs::path &folder) {
  return std::distance(fs::directory_iterator(folder), {});
}

/// Runs `action` in a child process, whose status is what that returns.
pid_t spawn(const std::function<int()> &action) {
  pid_t child = fork();
  if (child == 0)
    _exit(action());
  return child;
}

int join(pid_t child, int flags = 0) {
  int status = 0;
  waitpid(child, &status, flags);
  return WEXITSTATUS(status);
}

/// Starts a process that claims the entry, calls `first`, and is then suspended.
pid_t suspendWhileCompiling(const Cache &cache, const std::function<void()> &first = [] {}) {
  pid_t holder = spawn([&] {
    return fetch(cache, mock([&] {
                   first();
                   raise(SIGSTOP);
                 }));
  });
  join(holder, WUNTRACED);
  return holder;
}

int countCompilationsOfWorkers(const Cache &cache) {
  std::array<pid_t, 8> workers = {};
  for (pid_t &worker : workers)
    worker = spawn([&] { return !fetch(cache, mock([] { std::this_thread::sleep_for(100ms); })); });
  int count = 0;
  for (pid_t worker : workers)
    count += join(worker);
  return count;
}

void hash() {
  std::cout << "empty " << toHex(hashBytes("")) << '\n';
  std::string bytes(5'000'000, 'a');
  write("large", bytes);
  Digest digest = hashBytes(bytes);
  Descriptor file = Descriptor::open(AT_FDCWD, "large", O_RDONLY);
  bytes.back() = 'b';
  std::cout << "file " << (hashFile(file.get(), bytes.size()) == digest) << ", short file "
            << hashFile(file.get(), bytes.size() + 1).has_value() << ", other end "
            << (hashBytes(bytes) == digest) << ", other split "
            << (Hasher().add("ab").add("c").finish() == Hasher().add("a").add("bc").finish())
            << '\n';
}

template <typename Field>
void change(Field &field) {
  if constexpr (std::is_scalar_v<Field>)
    field = Field(field == Field());
  else if constexpr (std::is_same_v<Field, std::string>)
    field = "large"; // For a path, this file exists.
  else if constexpr (requires { field.emplace_back(); })
    field.emplace_back();
  else
    field.emplace();
}

void changeEachOption() {
  Cache cache = openCache("options");
  fetch(cache);
  for (const OptionInfo &changed : optionTable) {
    CompileOptions options;
    forEachOption(options, [&]<OptionKind>(const OptionInfo &info, auto &field) {
      if (info.id == changed.id)
        change(field);
    });
    if (fetch(cache, mock(), options) || !fetch(cache, mock(), options))
      std::cout << "the key ignores " << changed.name << '\n';
  }
  std::cout << "defaults " << fetch(cache) << '\n';
}

void changeTheCompiler() {
  // Any program can stand for the compiler, since only its build ID is read.
  auto install = [](const fs::path &program) {
    fs::create_directory("installed");
    fs::copy_file(program, "installed/" DROPFORGE_COMPILER_FILE,
                  fs::copy_options::overwrite_existing);
  };
  Cache cache(CacheOptions{"compilers"}, "installed");
  std::cout << "no compiler " << fetch(cache) << fetch(cache);
  install("/proc/self/exe");
  std::cout << ", first " << fetch(cache);
  install("/proc/self/exe");
  std::cout << ", reinstalled " << fetch(cache);
  install(libraries / "dropforge" / "dropforge-link");
  std::cout << ", upgraded " << fetch(cache) << '\n';
}

void changeFilesWhileCompiling() {
  Cache cache = openCache("changing");
  auto countEntriesAfter = [&](const std::function<void()> &meanwhile) {
    write("model.onnx", "first");
    cache.fetchOrCompile({"model.onnx"}, {}, {}, mock(meanwhile));
    return countFiles("changing");
  };
  auto changeAndUndo = [] {
    std::this_thread::sleep_for(20ms); // A file's times have the resolution of the kernel's tick.
    write("model.onnx", "other");
    write("model.onnx", "first");
  };
  std::cout << "changed " << countEntriesAfter([] { write("model.onnx", "other"); }) << ", undone "
            << countEntriesAfter(changeAndUndo) << ", untouched " << countEntriesAfter([] {})
            << '\n';
}

void keepRecords() {
  Cache cache = openCache("records");
  auto find = [&](const char *subject, const CompileOptions &options = {}) {
    return cache.findRecord(hashBytes(subject), options).value_or("none");
  };
  CompileOptions other;
  other.optimize = false;
  cache.storeRecord(hashBytes("a"), {}, "old");
  cache.storeRecord(hashBytes("a"), {}, "new");
  cache.storeRecord(Digest(), {}, "not an output");
  std::cout << "records " << find("a") << ' ' << find("b") << ' ' << find("a", other) << ' '
            << fetch(cache) << '\n';
}

void startTogether() {
  std::cout << "processes " << countCompilationsOfWorkers(openCache("processes")) << '\n';

  Cache cache = openCache("threads");
  std::atomic<int> misses = 0;
  {
    std::array<std::jthread, 8> threads;
    for (std::jthread &thread : threads)
      thread = std::jthread(
          [&] { misses += !fetch(cache, mock([] { std::this_thread::sleep_for(100ms); })); });
  }
  std::cout << "threads " << misses << ", files " << countFiles("threads") << '\n';
}

void killTheHolder() {
  Cache cache = openCache("killed");
  std::array<int, 2> ends = {};
  std::ignore = pipe(ends.data());
  // The holder forks a child, which lives until this process closes the pipe.
  pid_t holder = suspendWhileCompiling(cache, [&] {
    spawn([&] {
      char byte = 0;
      close(ends[1]);
      return int(read(ends[0], &byte, 1));
    });
  });
  Descriptor claim = Descriptor::open(AT_FDCWD, fs::directory_iterator("killed")->path(), O_RDWR);
  auto isLocked = [&] {
    return flock(claim.get(), LOCK_EX | LOCK_NB) || flock(claim.get(), LOCK_UN);
  };
  std::cout << "locked " << isLocked();
  kill(holder, SIGKILL);
  join(holder);
  std::cout << ", after the kill " << isLocked() << ", compilations "
            << countCompilationsOfWorkers(cache) << ", files " << countFiles("killed") << '\n';
  close(ends[1]);

  Cache littered = openCache("littered");
  holder = suspendWhileCompiling(littered);
  littered.storeRecord(Digest(), {}, "");
  std::cout << "files beside a live claim " << countFiles("littered");
  kill(holder, SIGKILL);
  join(holder);
  littered.storeRecord(Digest(), {}, "");
  std::cout << ", after a sweep " << countFiles("littered") << '\n';
}

void suspendTheHolder() {
  Cache cache = openCache("suspended");
  pid_t holder = suspendWhileCompiling(cache);
  std::cout << "suspended " << fetch(cache) << fetch(cache);
  kill(holder, SIGCONT);
  join(holder);
  std::cout << ", resumed " << fetch(cache) << ", files " << countFiles("suspended") << '\n';
}

} // namespace

int main(int, char **argv) {
  libraries = fs::path(fs::read_symlink("/proc/self/exe")).parent_path() / "../lib";
  fs::current_path(argv[1]);
  hash();
  changeEachOption();
  changeTheCompiler();
  changeFilesWhileCompiling();
  keepRecords();
  startTogether();
  killTheHolder();
  suspendTheHolder();
}
