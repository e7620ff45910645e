#include "runtime/Training/State.h"

#include "runtime/Failure.h"

#include <algorithm>
#include <cmath>
#include <cstring>
#include <utility>

#include <sys/mman.h>
#include <unistd.h>

namespace dropforge::runtime {
namespace {

/// Calls `copy` with the offsets of each element, as stored and as users see it.
void forEachElement(const DfVariableInfo &variable, const DfTensor &seen, auto copy) {
  std::vector<size_t> strides(seen.rank, df_element_size(seen.type));
  for (size_t axis = seen.rank; axis-- > 1;)
    strides[axis - 1] = strides[axis] * seen.shape[axis];
  size_t stored = 0, elementBytes = df_element_size(seen.type);
  auto walk = [&](auto &self, size_t axis, size_t offset) -> void {
    if (axis == seen.rank)
      return copy(std::exchange(stored, stored + elementBytes), offset);
    for (int64_t own = variable.axes[axis], position = 0; position < seen.shape[own]; ++position)
      self(self, axis + 1, offset + position * strides[own]);
  };
  walk(walk, 0, 0);
}

/// Copies a variable in one direction or the other.
void copyVariable(const DfVariableInfo &variable, const DfTensor &seen, const char *from, char *to,
                  bool isToStored) {
  if (std::is_sorted(variable.axes, variable.axes + seen.rank)) {
    std::copy_n(from, df_tensor_size(&seen), to);
    return;
  }
  forEachElement(variable, seen,
                 [&, bytes = df_element_size(seen.type)](size_t stored, size_t offset) {
                   std::memcpy(to + (isToStored ? stored : offset),
                               from + (isToStored ? offset : stored), bytes);
                 });
}

/// Lets the system drop pages of the module's file, which it reads again if they are needed.
void forgetPages(const char *data, size_t size) {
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

State::State(Executor &executor) : executor(executor) {
  layOut();
  blocks[DF_VALUE] = place(DF_VALUE, DF_PARAMETER);
  movingStatistics = place(DF_VALUE, DF_MOVING_STATISTIC);
  pendingStatistics = place(DF_PENDING, DF_MOVING_STATISTIC);
  fixedStatistics = place(DF_VALUE, DF_FIXED_STATISTIC);
  std::vector<void *> &values = executor.getState(DF_VALUE);
  for (size_t variable = 0; variable < values.size(); ++variable) {
    executor.getDevice().copyIn(values[variable], getInitial(variable), getBytesOf(variable));
    forgetPages(getInitial(variable), getBytesOf(variable));
  }
}

const char *State::getInitial(size_t variable) const {
  const Module &module = executor.getModule();
  return module.getWeights(module.getStoredVariables()[variable]->stored->default_offset);
}

void State::layOut() {
  constexpr size_t cacheLine = 64;
  for (size_t variable = 0;
       const DfVariableInfo *info : executor.getModule().getStoredVariables()) {
    layouts[info->kind].push_back({variable, 0, getBytesOf(variable), info->ready_at});
    ++variable;
  }
  for (std::vector<Extent> &layout : layouts) {
    std::ranges::sort(layout, {},
                      [](const Extent &own) { return std::pair(own.readyAt, own.variable); });
    for (size_t next = 0; Extent &extent : layout)
      extent.offset =
          std::exchange(next, next + (extent.bytes + cacheLine - 1) / cacheLine * cacheLine);
  }
}

size_t State::getBytes(DfVariableKind kind) const {
  return layouts[kind].empty() ? 0 : layouts[kind].back().offset + layouts[kind].back().bytes;
}

void State::point(DfRole role, DfVariableKind kind, void *start) {
  std::vector<void *> &addresses = executor.getState(role);
  addresses.resize(getVariables().size());
  for (const Extent &extent : layouts[kind])
    addresses[extent.variable] = static_cast<char *>(start) + extent.offset;
}

Block State::place(DfRole role, DfVariableKind kind) {
  Block block = executor.getDevice().allocate(getBytes(kind));
  point(role, kind, block.getData());
  return block;
}

size_t State::find(const char *name) const {
  for (size_t variable = 0; name && variable < getVariables().size(); ++variable)
    if (std::strcmp(getVariables()[variable].tensor.name, name) == 0)
      return variable;
  fail(DF_INVALID_ARGUMENT, "the module trains no tensor named ", quote(name ? name : ""));
}

void State::requireFit(size_t variable, std::string_view elementType,
                       std::span<const int64_t> shape, DfStatus status,
                       std::string_view source) const {
  const DfTensor &own = getVariables()[variable].tensor;
  std::span<const int64_t> ownShape(own.shape, own.rank);
  if (elementType != df_element_name(own.type) || !std::ranges::equal(shape, ownShape))
    fail(status, source, " is ", elementType, " ", describeShape(shape), ", but the model's ",
         quote(own.name), " is ", df_element_name(own.type), " ", describeShape(ownShape));
}

void State::allocate(DfRole role) {
  if (has(role))
    return;
  blocks[role] = place(role, DF_PARAMETER);
  executor.getDevice().clear(blocks[role]->getData(), blocks[role]->getSize());
}

const Block &State::receiveGradientsIn(DfRole role) {
  allocate(role);
  receiveGradientsAt(blocks[role]->getData());
  return *blocks[role];
}

void State::keepPendingStatistics() {
  std::swap(movingStatistics, pendingStatistics);
  point(DF_VALUE, DF_MOVING_STATISTIC, movingStatistics.getData());
  point(DF_PENDING, DF_MOVING_STATISTIC, pendingStatistics.getData());
}

const char *State::view(DfRole role, size_t variable, Block &copy) const {
  const void *data = executor.getState(role)[variable];
  if (!executor.getDevice().isHost()) {
    copy = Block(getBytesOf(variable));
    executor.getDevice().copyOut(copy.getData(), std::exchange(data, copy.getData()),
                                 copy.getSize());
  }
  return static_cast<const char *>(data);
}

void State::read(DfRole role, size_t variable, void *destination) const {
  Block copy;
  copyVariable(*executor.getModule().getStoredVariables()[variable],
               getVariables()[variable].tensor, view(role, variable, copy),
               static_cast<char *>(destination), /*isToStored=*/false);
}

void State::write(DfRole role, size_t variable, const void *source) {
  Block stored(getBytesOf(variable));
  copyVariable(*executor.getModule().getStoredVariables()[variable],
               getVariables()[variable].tensor, static_cast<const char *>(source),
               static_cast<char *>(stored.getData()), /*isToStored=*/true);
  executor.getDevice().copyIn(executor.getState(role)[variable], stored.getData(),
                              stored.getSize());
}

bool State::hasDiverged(size_t variable) const {
  auto *check = getVariables()[variable].tensor.type == DF_FLOAT64 ? hasNewNonFinite<double>
                                                                   : hasNewNonFinite<float>;
  Block copy;
  return check(view(DF_VALUE, variable, copy), getInitial(variable), getBytesOf(variable));
}

} // namespace dropforge::runtime
