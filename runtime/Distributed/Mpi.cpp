// Open MPI as a `Network`. It is loaded when first needed, so the runtime does not depend on it.

#include "runtime/Distributed/Launcher.h"
#include "runtime/Distributed/Network.h"
#include "runtime/Failure.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <utility>
#include <vector>

#include <dlfcn.h>
#include <link.h>
#include <unistd.h>

#define OMPI_SKIP_MPICXX
#include <mpi.h>

// clang-format off
#define DF_MPI_FUNCTIONS(X) \
  X(MPI_Init_thread) X(MPI_Initialized) X(MPI_Finalize) X(MPI_Finalized) X(MPI_Error_string) \
  X(MPI_Comm_rank) X(MPI_Comm_size) X(MPI_Comm_test_inter) X(MPI_Comm_idup) X(MPI_Comm_free) \
  X(MPI_Comm_set_errhandler) X(MPI_Iallreduce) X(MPI_Iallgather) X(MPI_Ibcast) X(MPI_Testall) \
  X(MPI_Comm_create_keyval) X(MPI_Comm_set_attr) X(MPI_Abort)
// Open MPI's constants, such as MPI_COMM_WORLD, are the addresses of globals such as ompi_mpi_comm_world.
#define DF_MPI_CONSTANTS(X) \
  X(MPI_Comm, comm_world) X(MPI_Comm, comm_null) X(MPI_Datatype, byte) X(MPI_Op, op_sum) \
  X(MPI_Datatype, float) X(MPI_Datatype, double) X(MPI_Errhandler, errors_return) \
  X(MPI_Comm, comm_self)
// clang-format on

namespace dropforge::runtime {
namespace {

const char *getLibraryName() {
  const char *chosen = std::getenv("DROPFORGE_MPI_LIBRARY");
  return chosen ? chosen : "libmpi.so.40";
}

class Library {
  template <typename Pointer>
  Pointer find(void *scope, const char *name) const {
    if (void *address = handle ? dlsym(scope, name) : nullptr)
      return reinterpret_cast<Pointer>(address);
    fail(DF_COMMUNICATION_FAILED, "Open MPI cannot be loaded (", dlerror(),
         "); install it, or name its library in DROPFORGE_MPI_LIBRARY");
  }

  /// RTLD_GLOBAL, since Open MPI's plug-ins need its symbols. It is never closed.
  void *handle = dlopen(getLibraryName(), RTLD_NOW | RTLD_GLOBAL);

public:
  // NOLINTBEGIN(bugprone-macro-parentheses): these declare names.
#define DF_FUNCTION(name) decltype(&::name) name = find<decltype(&::name)>(handle, #name);
  // GCC copies the constants that a program names into its executable, and the library then uses
  // those copies. Only the global scope finds them.
#define DF_CONSTANT(Type, name) Type mpi_##name = find<Type>(RTLD_DEFAULT, "ompi_mpi_" #name);
  // NOLINTEND(bugprone-macro-parentheses)
  DF_MPI_FUNCTIONS(DF_FUNCTION)
  DF_MPI_CONSTANTS(DF_CONSTANT)
};

const Library &mpi() {
  static const Library library;
  return library;
}

void check(int status) {
  if (status == MPI_SUCCESS)
    return;
  std::array<char, MPI_MAX_ERROR_STRING> text = {};
  int length = 0;
  mpi().MPI_Error_string(status, text.data(), &length);
  fail(DF_COMMUNICATION_FAILED, "MPI failed: ", text.data());
}

/// Calls a query such as MPI_Initialized.
bool ask(int (*question)(int *)) {
  int answer = 0;
  return question(&answer) == MPI_SUCCESS && answer != 0;
}

std::atomic<int> openNetworks = 0;

void initialize() {
  // With fewer than four ranks, Open MPI's default allreduce has rank 0 do all additions. Algorithm
  // 1 is its ring.
  if (std::optional<Launcher> launcher = findLauncher();
      launcher && launcher->ranks && *launcher->ranks < 4)
    setenv("OMPI_MCA_coll_libnbc_iallreduce_algorithm", "1", /*overwrite=*/0);
  // The program may call a trainer from one thread after another.
  int provided = 0;
  check(mpi().MPI_Init_thread(nullptr, nullptr, MPI_THREAD_SERIALIZED, &provided));
  static const pid_t owner = getpid();
  // MPI_Finalize waits for all ranks, so it is skipped if a network is still open or was abandoned.
  // The launcher then ends the other ranks.
  std::atexit([] {
    if (getpid() == owner && openNetworks == 0 && !ask(mpi().MPI_Finalized))
      mpi().MPI_Finalize();
  });
}

class Mpi : public Network {
public:
  /// Duplicates `parent`, which keeps the runtime's messages apart from the program's own.
  explicit Mpi(MPI_Comm parent) {
    int joinsTwoGroups = 0;
    if (parent && parent != mpi().mpi_comm_null)
      check(mpi().MPI_Comm_test_inter(parent, &joinsTwoGroups));
    if (!parent || parent == mpi().mpi_comm_null || joinsTwoGroups)
      fail(DF_INVALID_ARGUMENT, "the MPI communicator is null, or an intercommunicator");
    check(mpi().MPI_Comm_rank(parent, &rank));
    check(mpi().MPI_Comm_size(parent, &size));
    check(mpi().MPI_Comm_idup(parent, &communicator, &requests.emplace_back()));
    ++openNetworks;
  }

  ~Mpi() override {
    ignoreFailure([&] {
      if (!ask(mpi().MPI_Finalized))
        mpi().MPI_Comm_free(&communicator);
    });
    --openNetworks;
  }

  int getRank() const override { return rank; }
  int getSize() const override { return size; }

  /// Never reduces in place, for which Open MPI would send all bytes through one rank.
  void startAllReduce(const void *own, void *sum, size_t count, DfElementType type) override {
    MPI_Datatype element = type == DF_FLOAT64 ? mpi().mpi_double : mpi().mpi_float;
    constexpr size_t largestPiece = size_t(1) << 27; // MPI counts in `int`.
    for (size_t first = 0; first < count; first += largestPiece) {
      size_t offset = first * df_element_size(type);
      check(mpi().MPI_Iallreduce(static_cast<const char *>(own) + offset,
                                 static_cast<char *>(sum) + offset,
                                 int(std::min(count - first, largestPiece)), element,
                                 mpi().mpi_op_sum, communicator, addRequest()));
    }
  }

  void startAllGather(const void *own, void *all, size_t bytes) override {
    check(mpi().MPI_Iallgather(own, int(bytes), mpi().mpi_byte, all, int(bytes), mpi().mpi_byte,
                               communicator, addRequest()));
  }

  void startBroadcast(void *data, size_t bytes, int root) override {
    check(mpi().MPI_Ibcast(data, int(bytes), mpi().mpi_byte, root, communicator, addRequest()));
  }

  bool poll() override {
    if (requests.empty())
      return true;
    int isDone = 0;
    check(mpi().MPI_Testall(int(requests.size()), requests.data(), &isDone, MPI_STATUSES_IGNORE));
    if (!isDone)
      return false;
    requests.clear();
    if (!std::exchange(isJoined, true))
      check(mpi().MPI_Comm_set_errhandler(communicator, mpi().mpi_errors_return));
    return true;
  }

  /// Makes a later MPI_Finalize by the program abort the job, since it could never return. Its
  /// first act is to delete the attributes of MPI_COMM_SELF, so the hook is such an attribute's
  /// destructor.
  void abandon(std::vector<Block> inUse) override {
    abandonedMemory = std::move(inUse);
    auto keepApart = [](MPI_Comm, int, void *, void *, void *, int *isCopied) {
      *isCopied = 0;
      return int(MPI_SUCCESS);
    };
    auto abortJob = [](MPI_Comm, int, void *, void *) {
      return mpi().MPI_Abort(mpi().mpi_comm_world, 1);
    };
    if (int key = 0;
        !ask(mpi().MPI_Finalized) &&
        mpi().MPI_Comm_create_keyval(keepApart, abortJob, &key, nullptr) == MPI_SUCCESS)
      mpi().MPI_Comm_set_attr(mpi().mpi_comm_self, key, nullptr);
  }

private:
  /// Fails if the program has finalised MPI, after which any call would end the process.
  MPI_Request *addRequest() {
    if (ask(mpi().MPI_Finalized))
      fail(DF_COMMUNICATION_FAILED, "MPI has been finalised");
    return &requests.emplace_back();
  }

  MPI_Comm communicator = nullptr;
  int rank = 0, size = 0;
  bool isJoined = false;
  std::vector<MPI_Request> requests;
  std::vector<Block> abandonedMemory;
};

} // namespace

bool isMpiRunning() {
  auto isMpi = [](dl_phdr_info *loaded, size_t, void *) {
    return int(std::string_view(loaded->dlpi_name).find("libmpi") != std::string_view::npos);
  };
  // Even with RTLD_NOLOAD, dlopen would search the disk, so look through the loaded libraries
  // first.
  return dl_iterate_phdr(isMpi, nullptr) && dlopen(getLibraryName(), RTLD_NOW | RTLD_NOLOAD) &&
         ask(mpi().MPI_Initialized) && !ask(mpi().MPI_Finalized);
}

std::unique_ptr<Network> openMpi(const void *communicator) {
  if (communicator && !isMpiRunning())
    fail(DF_INVALID_ARGUMENT, "the communicator is not Open MPI's, or MPI is not initialised");
  if (ask(mpi().MPI_Finalized))
    fail(DF_COMMUNICATION_FAILED, "MPI has been finalised");
  if (!ask(mpi().MPI_Initialized))
    initialize();
  return std::make_unique<Mpi>(communicator ? *static_cast<const MPI_Comm *>(communicator)
                                            : mpi().mpi_comm_world);
}

} // namespace dropforge::runtime
