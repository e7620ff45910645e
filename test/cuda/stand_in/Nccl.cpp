// The simulated NCCL. The ranks are processes of one machine, which communicate through files in
// the folder that STAND_IN_NCCL names. A collective reads its input as early as the contract
// allows, and writes its result as late.

#include "test/cuda/stand_in/StandIn.h"

#include <algorithm>
#include <cstring>
#include <filesystem>
#include <fstream>
#include <optional>
#include <random>
#include <set>

#include <nccl.h>

struct ncclComm {
  std::string prefix;
  int size, rank;
  size_t started = 0;
  bool isConnected = false;
  /// How many more polls say that the last call is in progress.
  int busyPolls = 0;
};

namespace standin {
namespace {

using Message = std::vector<double>;

std::string getPath(const ncclComm &communicator, size_t number, int rank) {
  return communicator.prefix + "." + std::to_string(number) + "." + std::to_string(rank);
}

/// Publishes this rank's message for its next collective, and returns that collective's number.
size_t post(ncclComm &communicator, const Message &message) {
  std::string path = getPath(communicator, communicator.started, communicator.rank);
  std::ofstream(path + ".new", std::ios::binary)
      .write(reinterpret_cast<const char *>(message.data()),
             std::streamsize(message.size() * sizeof(double)));
  std::filesystem::rename(path + ".new", path);
  return communicator.started++;
}

/// All ranks' messages for a collective, or nothing until every rank has posted its own.
std::optional<std::vector<Message>> collect(const ncclComm &communicator, size_t number) {
  std::vector<Message> messages;
  for (int rank = 0; rank < communicator.size; ++rank) {
    std::string path = getPath(communicator, number, rank);
    if (!std::filesystem::exists(path))
      return std::nullopt;
    size_t bytes = std::filesystem::file_size(path);
    std::ifstream(path, std::ios::binary)
        .read(reinterpret_cast<char *>(messages.emplace_back(bytes / sizeof(double)).data()),
              std::streamsize(bytes));
  }
  return messages;
}

ncclResult_t join(ncclComm_t *made, int size, ncclUniqueId id, int rank, ncclConfig_t *settings) {
  const char *folder = std::getenv("STAND_IN_NCCL");
  require(folder, "STAND_IN_NCCL names no folder");
  require(id.internal[0] != 0 && rank >= 0 && rank < size, "the id or the rank is not valid");
  require(settings->size == sizeof *settings && settings->blocking == 0,
          "a blocking communicator could wait for ever");
  *made = new ncclComm{std::string(folder) + "/" + id.internal, size, rank};
  if (!isPlanted("unreachable_rank") || rank != 1)
    post(**made, {double(getGpu())});
  return ncclInProgress;
}

ncclResult_t getState(ncclComm &communicator) {
  if (!communicator.isConnected) {
    std::optional<std::vector<Message>> gpus = collect(communicator, 0);
    if (!gpus)
      return ncclInProgress;
    if (std::set(gpus->begin(), gpus->end()).size() != gpus->size())
      return ncclInvalidUsage;
    communicator.isConnected = true;
  }
  if (isPlanted("lost_link") && communicator.rank == 1 && communicator.started > 1)
    return ncclRemoteError;
  if (communicator.busyPolls == 0 && !(isPlanted("stuck_call") && communicator.started > 1))
    return ncclSuccess;
  communicator.busyPolls = std::max(communicator.busyPolls - 1, 0);
  return ncclInProgress;
}

void beginCall(ncclComm &communicator) {
  require(communicator.isConnected && communicator.busyPolls == 0,
          "the communicator's last call is still in progress");
  communicator.busyPolls = 2;
}

/// A `Message` holds doubles, so each byte travels as one.
ncclResult_t startAllGather(const void *own, void *all, size_t count, ncclDataType_t element,
                            ncclComm_t communicator, CUstream stream) {
  require(element == ncclUint8, "the stand-in only gathers bytes");
  require(own == static_cast<char *>(all) + communicator->rank * count,
          "the stand-in only gathers in place");
  beginCall(*communicator);
  size_t number = 0;
  enqueue(stream, [&] {
    const char *bytes = toHostView(own, count);
    number = post(*communicator, Message(bytes, bytes + count));
  });
  drain(stream);
  poison(all, communicator->size * count);
  stream->transfers.emplace_back([=, ranks = *communicator] {
    std::optional<std::vector<Message>> parts = collect(ranks, number);
    if (!parts)
      return false;
    char *next = toHostView(all, ranks.size * count);
    for (const Message &part : *parts) {
      require(part.size() == count, "the ranks' counts differ");
      next = std::ranges::transform(part, next, [](double byte) { return char(byte); }).out;
    }
    return true;
  });
  return ncclInProgress;
}

ncclResult_t startAllReduce(const void *own, void *sum, size_t count, ncclDataType_t element,
                            ncclRedOp_t op, ncclComm_t communicator, CUstream stream) {
  require(op == ncclSum && (element == ncclFloat32 || element == ncclFloat64),
          "the stand-in only adds up floats");
  beginCall(*communicator);
  DeviceArray::Type type = element == ncclFloat64 ? DeviceArray::Double : DeviceArray::Float;
  size_t number = 0;
  enqueue(stream, [&] { number = post(*communicator, DeviceArray(own, type, count).read()); });
  drain(stream);
  poison(sum, count * DeviceArray::getSize(type));
  stream->transfers.emplace_back([=, ranks = *communicator] {
    std::optional<std::vector<Message>> parts = collect(ranks, number);
    if (!parts)
      return false;
    Message total(count);
    for (const Message &part : *parts) {
      require(part.size() == count, "the ranks' counts differ");
      std::ranges::transform(total, part, total.begin(), std::plus());
    }
    require(std::memcmp(DeviceArray(own, type, count).read().data(), (*parts)[ranks.rank].data(),
                        count * sizeof(double)) == 0,
            "the input of an allreduce has changed before its end");
    DeviceArray(sum, type, count).write(total);
    return true;
  });
  return ncclInProgress;
}

#define EXPORT(name, ...) STAND_IN_EXPORT(name, ncclInvalidArgument, __VA_ARGS__)

EXPORT(ncclGetUniqueId, [](ncclUniqueId *id) {
  std::snprintf(id->internal, sizeof id->internal, "%u", std::random_device()());
});
EXPORT(ncclCommInitRankConfig, join);
EXPORT(ncclCommAbort, [](ncclComm_t communicator) { delete communicator; });
EXPORT(ncclCommGetAsyncError,
       [](ncclComm_t communicator, ncclResult_t *state) { *state = getState(*communicator); });
EXPORT(ncclAllReduce, startAllReduce);
EXPORT(ncclAllGather, startAllGather);

const char *describe(ncclResult_t status) {
  return status == ncclInvalidUsage  ? "invalid usage"
         : status == ncclRemoteError ? "remote process exited or there was a network error"
                                     : "the stand-in refused the call";
}
const char *getLastError(ncclComm_t) { return ""; }

/// These two functions return text and not a status, so they cannot be an `Export`.
const bool exportsTexts = [] {
  getFunctions()["ncclGetErrorString"] = reinterpret_cast<void *>(describe);
  getFunctions()["ncclGetLastError"] = reinterpret_cast<void *>(getLastError);
  return true;
}();

} // namespace
} // namespace standin
