#include "runtime/Training/VariableStore.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

namespace dropforge::runtime {
namespace {

constexpr size_t cacheLine = 64;

size_t countLines(size_t bytes) { return (bytes + cacheLine - 1) / cacheLine; }

/// Calls `copy` with each element's byte offsets in the stored layout, and in that of `visible`,
/// which is the tensor that users see.
void forEachElement(const DfVariableInfo &variable, const DfTensor &visible, auto copy) {
  std::vector<size_t> strides(visible.rank, df_element_size(visible.type));
  for (size_t axis = visible.rank; axis-- > 1;)
    strides[axis - 1] = strides[axis] * visible.shape[axis];
  size_t stored = 0, elementBytes = df_element_size(visible.type);
  auto walk = [&](auto &self, size_t axis, size_t offset) -> void {
    if (axis == visible.rank)
      return copy(std::exchange(stored, stored + elementBytes), offset);
    for (int64_t own = variable.axes[axis], position = 0; position < visible.shape[own]; ++position)
      self(self, axis + 1, offset + position * strides[own]);
  };
  walk(walk, 0, 0);
}

/// Copies a variable to or from its stored layout, which may have its axes permuted.
void copyVariable(const DfVariableInfo &variable, const DfTensor &visible, const char *from,
                  char *to, bool isToStored) {
  if (std::is_sorted(variable.axes, variable.axes + visible.rank)) {
    std::copy_n(from, df_tensor_size(&visible), to);
    return;
  }
  forEachElement(variable, visible,
                 [&, bytes = df_element_size(visible.type)](size_t stored, size_t offset) {
                   std::memcpy(to + (isToStored ? stored : offset),
                               from + (isToStored ? offset : stored), bytes);
                 });
}

/// Lets the system drop pages of the module's file from memory. It reads them again if needed.
void releasePages(const char *data, size_t size) {
  size_t page = getpagesize(), skipped = -reinterpret_cast<uintptr_t>(data) % page;
  if (size > skipped)
    madvise(const_cast<char *>(data) + skipped, (size - skipped) / page * page, MADV_DONTNEED);
}

template <typename Float>
bool hasNewNonFinite(const void *now, const void *before, size_t bytes) {
  for (size_t index = 0; index < bytes / sizeof(Float); ++index)
    if (!std::isfinite(static_cast<const Float *>(now)[index]) &&
        std::isfinite(static_cast<const Float *>(before)[index]))
      return true;
  return false;
}

} // namespace

VariableStore::VariableStore(ModuleInstance &instance) : instance(instance) {
  layOut();
  blocks[DF_VALUE] = allocateFor(DF_VALUE, DF_PARAMETER);
  movingStatistics = allocateFor(DF_VALUE, DF_MOVING_STATISTIC);
  pendingStatistics = allocateFor(DF_PENDING, DF_MOVING_STATISTIC);
  fixedStatistics = allocateFor(DF_VALUE, DF_FIXED_STATISTIC);
  std::vector<void *> &values = instance.getState(DF_VALUE);
  for (size_t variable = 0; variable < getVariables().size(); ++variable) {
    instance.getDevice().copyIn(values[variable], getInitial(variable), getBytesOf(variable));
    releasePages(getInitial(variable), getBytesOf(variable));
  }
}

const char *VariableStore::getInitial(size_t variable) const {
  const Module &module = instance.getModule();
  return module.getWeights(module.getStoredVariables()[variable]->stored->default_offset);
}

void VariableStore::layOut() {
  for (size_t variable = 0;
       const DfVariableInfo *info : instance.getModule().getStoredVariables()) {
    layouts[info->kind].push_back({variable, 0, getBytesOf(variable), info->ready_at});
    ++variable;
  }
  for (std::vector<Extent> &layout : layouts) {
    std::ranges::sort(layout, {},
                      [](const Extent &own) { return std::pair(own.readyAt, own.variable); });
    for (size_t next = 0; Extent &extent : layout)
      extent.offset = std::exchange(next, next + countLines(extent.bytes) * cacheLine);
  }
}

size_t VariableStore::getBytes(DfVariableKind kind) const {
  return layouts[kind].empty() ? 0 : layouts[kind].back().offset + layouts[kind].back().bytes;
}

void VariableStore::setAddresses(DfRole role, DfVariableKind kind, void *start) {
  std::vector<void *> &addresses = instance.getState(role);
  addresses.resize(getVariables().size() + 1);
  if (kind == DF_PARAMETER)
    addresses.back() = start;
  for (const Extent &extent : layouts[kind])
    addresses[extent.variable] = static_cast<char *>(start) + extent.offset;
}

Block VariableStore::allocateFor(DfRole role, DfVariableKind kind) {
  Block block = instance.getDevice().allocate(countLines(getBytes(kind)) * cacheLine);
  setAddresses(role, kind, block.getData());
  return block;
}

void *VariableStore::listLineOwners() {
  std::vector<Extent> parameters = layouts[DF_PARAMETER];
  std::ranges::sort(parameters, {}, &Extent::variable);
  std::vector<int32_t> owners(countLines(getBytes(DF_PARAMETER)));
  for (int32_t number = 0; const Extent &extent : parameters)
    std::fill_n(owners.data() + extent.offset / cacheLine, countLines(extent.bytes), number++);
  lineOwners = instance.getDevice().allocate(owners.size() * sizeof(int32_t));
  instance.getDevice().copyIn(lineOwners.getData(), owners.data(), lineOwners.getSize());
  return lineOwners.getData();
}

size_t VariableStore::find(const char *name) const {
  for (size_t variable = 0; name && variable < getVariables().size(); ++variable)
    if (std::strcmp(getVariables()[variable].tensor.name, name) == 0)
      return variable;
  fail(DF_INVALID_ARGUMENT, "the module trains no tensor named ", quote(name ? name : ""));
}

void VariableStore::requireFit(size_t variable, std::string_view elementType,
                               std::span<const int64_t> shape, DfStatus status,
                               std::string_view source) const {
  const DfTensor &own = getVariables()[variable].tensor;
  std::span<const int64_t> ownShape(own.shape, own.rank);
  if (elementType != df_element_name(own.type) || !std::ranges::equal(shape, ownShape))
    fail(status, source, " is ", elementType, " ", describeShape(shape), ", but the model's ",
         quote(own.name), " is ", df_element_name(own.type), " ", describeShape(ownShape));
}

void VariableStore::allocate(DfRole role) {
  if (has(role))
    return;
  blocks[role] = allocateFor(role, DF_PARAMETER);
  instance.getDevice().clear(blocks[role]->getData(), blocks[role]->getSize());
}

const Block &VariableStore::receiveGradientsIn(DfRole role) {
  allocate(role);
  receiveGradientsAt(blocks[role]->getData());
  return *blocks[role];
}

void VariableStore::commitPendingStatistics() {
  std::swap(movingStatistics, pendingStatistics);
  setAddresses(DF_VALUE, DF_MOVING_STATISTIC, movingStatistics.getData());
  setAddresses(DF_PENDING, DF_MOVING_STATISTIC, pendingStatistics.getData());
}

const char *VariableStore::view(DfRole role, size_t variable, Block &copy) const {
  const void *data = instance.getState(role)[variable];
  if (!instance.getDevice().isHost()) {
    copy = Block(getBytesOf(variable));
    instance.getDevice().copyOut(copy.getData(), std::exchange(data, copy.getData()),
                                 copy.getSize());
  }
  return static_cast<const char *>(data);
}

void VariableStore::read(DfRole role, size_t variable, void *destination) const {
  Block copy;
  copyVariable(*instance.getModule().getStoredVariables()[variable],
               getVariables()[variable].tensor, view(role, variable, copy),
               static_cast<char *>(destination), /*isToStored=*/false);
}

std::string_view VariableStore::readInto(DfRole role, size_t variable, std::string &buffer) const {
  buffer.resize(getBytesOf(variable));
  read(role, variable, buffer.data());
  return buffer;
}

void VariableStore::write(DfRole role, size_t variable, const void *source) {
  Block stored(getBytesOf(variable));
  copyVariable(*instance.getModule().getStoredVariables()[variable],
               getVariables()[variable].tensor, static_cast<const char *>(source),
               static_cast<char *>(stored.getData()), /*isToStored=*/true);
  instance.getDevice().copyIn(instance.getState(role)[variable], stored.getData(),
                              stored.getSize());
}

bool VariableStore::hasDiverged(size_t variable) const {
  auto *check = getVariables()[variable].tensor.type == DF_FLOAT64 ? hasNewNonFinite<double>
                                                                   : hasNewNonFinite<float>;
  Block copy;
  return check(view(DF_VALUE, variable, copy), getInitial(variable), getBytesOf(variable));
}

void VariableStore::requireFinite(const std::string &path) const {
  for (size_t variable = 0; variable < getVariables().size(); ++variable)
    if (hasDiverged(variable))
      fail(DF_NOT_FINITE, quote(getVariables()[variable].tensor.name), " is no longer finite, so ",
           printable(path), " was not written");
}

} // namespace dropforge::runtime
