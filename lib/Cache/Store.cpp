#include "lib/Cache/Store.h"

#include <algorithm>
#include <vector>

#include <dirent.h>
#include <grp.h>
#include <pwd.h>
#include <sys/statvfs.h>
#include <sys/xattr.h>

namespace dropforge::cache {
namespace {

namespace fs = std::filesystem;

// The folder may hold a user's files too, so only a key with one of these suffixes is ever removed.
constexpr const char *entrySuffix = ".dropforge", *claimSuffix = ".dropforge-part";

bool isKeyWithSuffix(std::string_view name, std::string_view suffix) {
  constexpr size_t digits = 2 * sizeof(Digest);
  return name.size() > digits && name.substr(digits) == suffix &&
         name.find_first_not_of("0123456789abcdef") == digits;
}

/// Ubuntu and Fedora give each user a group of their own, and make new folders writable by it.
bool isPrivateGroup(gid_t id) {
  std::vector<char> userText(4096), groupText(4096);
  passwd user = {}, *foundUser = nullptr;
  group own = {}, *foundGroup = nullptr;
  getpwuid_r(geteuid(), &user, userText.data(), userText.size(), &foundUser);
  getgrgid_r(id, &own, groupText.data(), groupText.size(), &foundGroup);
  return foundUser && foundGroup && user.pw_gid == id && !own.gr_mem[0] &&
         std::string_view(user.pw_name) == own.gr_name;
}

/// Why a file or folder cannot be trusted to hold code, or null. Root may own it, as in a
/// container's image, since root can change any program anyway.
const char *findRisk(const Descriptor &file) {
  struct stat status = file.getStatus();
  if (status.st_uid != geteuid() && status.st_uid != 0)
    return "another user owns it";
  // With an access control list, the group's bits stand for all the users that it names.
  bool isGroupARisk = (status.st_mode & S_IWGRP) &&
                      (fgetxattr(file.get(), "system.posix_acl_access", nullptr, 0) > 0 ||
                       !isPrivateGroup(status.st_gid));
  return (status.st_mode & S_IWOTH) || isGroupARisk ? "other users can write to it" : nullptr;
}

void createPrivateFolders(const fs::path &path) {
  if (mkdir(path.c_str(), 0700) == 0 || errno == EEXIST)
    return;
  if (errno != ENOENT || !path.has_parent_path())
    throwErrno();
  createPrivateFolders(path.parent_path());
  if (mkdir(path.c_str(), 0700) != 0 && errno != EEXIST)
    throwErrno();
}

Descriptor openFolder(const Settings &settings) {
  auto open = [&] { return Descriptor::open(AT_FDCWD, settings.folder, O_RDONLY | O_DIRECTORY); };
  Descriptor folder = open();
  if (!folder && errno == ENOENT) {
    createPrivateFolders(settings.folder);
    folder = open();
  }
  if (!folder)
    throwErrno();
  if (const char *risk = findRisk(folder))
    throw std::runtime_error(risk);
  return folder;
}

std::vector<std::string> listNames(const Descriptor &folder) {
  dirent **found = nullptr;
  int count = scandirat(folder.get(), ".", &found, nullptr, nullptr);
  if (count < 0)
    throwErrno();
  std::vector<std::string> names;
  for (int index = 0; index < count; ++index) {
    names.emplace_back(found[index]->d_name);
    std::free(found[index]);
  }
  std::free(static_cast<void *>(found));
  return names;
}

/// What a file takes on a disk, where even the smallest has a block.
uint64_t roundToBlocks(uint64_t bytes) {
  constexpr uint64_t blockBytes = 4096;
  return (bytes + blockBytes - 1) / blockBytes * blockBytes;
}

} // namespace

Store::Store(const Settings &settings)
    : folder(openFolder(settings)), maxBytes(settings.maxBytes) {}

std::optional<Entry> Store::find(const Digest &key) const {
  Descriptor file = Descriptor::open(folder.get(), toHex(key) + entrySuffix, O_RDONLY | O_NOFOLLOW);
  if (!S_ISREG(file.getStatus().st_mode) || findRisk(file))
    return std::nullopt;
  // An entry's modification time is that of its last use. A read-only cache needs none.
  futimens(file.get(), nullptr);
  std::optional<Entry> entry = Entry::read(std::move(file), key);
  return entry && entry->isIntact() ? std::move(entry) : std::nullopt;
}

std::unique_ptr<Claim> Store::tryClaim(const Digest &key) const {
  std::string name = toHex(key) + claimSuffix;
  Claim::removeIfAbandoned(folder, name);
  return Claim::tryTake(folder, name);
}

bool Store::awaitClaim(const Digest &key) const {
  return Claim::await(folder, toHex(key) + claimSuffix);
}

void Store::put(const Claim &claim, const Digest &key, std::string_view record,
                const Descriptor &payload) const {
  uint64_t bytes = roundToBlocks(Entry::measure(record, payload));
  if (bytes > maxBytes)
    throw std::runtime_error("the entry's " + std::to_string(bytes) +
                             " bytes exceed the cache's size of " + std::to_string(maxBytes));
  trimTo(maxBytes - bytes);
  // Filling the disk, even for a moment, could fail other programs.
  if (struct statvfs disk = {};
      fstatvfs(folder.get(), &disk) == 0 && disk.f_blocks && disk.f_bavail * disk.f_frsize < bytes)
    throw std::system_error(ENOSPC, std::generic_category());
  Entry::write(claim.getFile(), key, record, payload);
  claim.publish(toHex(key) + entrySuffix);
  trimTo(maxBytes); // Other processes may have taken the same room.
}

void Store::trimTo(uint64_t bytes) const {
  struct Candidate {
    std::pair<time_t, long> lastUse;
    uint64_t bytes;
    std::string name;
  };
  std::vector<Candidate> entries;
  for (std::string &name : listNames(folder)) {
    struct stat status = {};
    if (isKeyWithSuffix(name, claimSuffix))
      Claim::removeIfAbandoned(folder, name);
    else if (isKeyWithSuffix(name, entrySuffix) &&
             fstatat(folder.get(), name.c_str(), &status, AT_SYMLINK_NOFOLLOW) == 0)
      entries.push_back({{status.st_mtim.tv_sec, status.st_mtim.tv_nsec},
                         roundToBlocks(status.st_size),
                         std::move(name)});
  }
  std::ranges::sort(entries, std::greater(), &Candidate::lastUse);
  uint64_t total = 0;
  for (const Candidate &entry : entries)
    if (total += entry.bytes; total > bytes)
      unlinkat(folder.get(), entry.name.c_str(), 0);
}

} // namespace dropforge::cache
