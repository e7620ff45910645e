#include "tools/Display/RunDisplay.h"

#include "lib/Support/Arrays/Conversion.h"
#include "lib/Support/Text.h"
#include "tools/Common/Runtime.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdio>
#include <cstring>
#include <span>

namespace dropforge {
namespace {

void printSpec(const char *label, const DfTensorSpec &spec) {
  std::printf("%-12s%s: %s%s\n", label, text::printable(spec.name).c_str(), describe(spec).c_str(),
              spec.is_optional ? ", optional" : "");
}

/// Reads one element of any type that is not narrow.
double decodeElement(DfElementType type, std::string_view element) {
  auto convert = [&](auto value, DfElementType to) {
    convertElements(element, type, reinterpret_cast<char *>(&value), to);
    return double(value);
  };
  if (type == DF_BFLOAT16) { // It is the high half of a float32.
    uint16_t bits = 0;
    std::memcpy(&bits, element.data(), sizeof bits);
    return std::bit_cast<float>(uint32_t(bits) << 16);
  }
  if (isConvertible(type, DF_FLOAT64))
    return convert(double(), DF_FLOAT64);
  return type == DF_UINT64 ? convert(uint64_t(), DF_UINT64) : convert(int64_t(), DF_INT64);
}

} // namespace

std::string describe(const DfTensorSpec &spec) {
  std::string sizes;
  for (const char *size : std::span(spec.dim_names, spec.rank))
    sizes += (sizes.empty() ? "" : ", ") + text::printable(size);
  return df_element_name(spec.type) + (" [" + sizes + "]");
}

std::string describe(const std::string &elementType, std::span<const int64_t> shape) {
  std::string sizes;
  for (int64_t size : shape)
    sizes += (sizes.empty() ? "" : ", ") + std::to_string(size);
  return elementType + " [" + sizes + "]";
}

void printInfo(const DfModule *module) {
  const DfModuleInfo &info = *df_module_info(module);
  std::printf("%-12sDropforge %s, format %d.%d\n", "Compiler", info.compiler_version,
              info.format_major, info.format_minor);
  std::printf("%-12s%s\n", "Mode", info.mode);
  std::printf("%-12s%s (%s)\n", "Target", info.target,
              *info.gpu_architecture ? info.gpu_architecture : info.cpu);
  if (std::vector<std::string> cpus(info.cpus, info.cpus + info.cpu_count); cpus.size() > 1)
    std::printf("%-12s%s\n", "CPUs", text::join(cpus, ", ").c_str());
  std::printf("%-12s%s\n", "Needs", *info.cpu_features ? info.cpu_features : "no CPU extensions");
  for (size_t index = 0; index < info.input_count; ++index)
    printSpec("Input", *df_module_input(module, index));
  for (size_t index = 0; index < info.output_count; ++index)
    printSpec("Output", *df_module_output(module, index));
  for (size_t index = 0; const DfStateSpec *state = df_module_state(module, index); ++index)
    std::printf("%-12s%s: %s, from %s\n", "State", text::printable(state->tensor.name).c_str(),
                describe(state->tensor).c_str(), text::printable(state->output).c_str());
  if (info.loss)
    std::printf("%-12s%s loss, %s, reduction %s\n", "Training", info.loss, info.optimizer,
                info.loss_reduction);
  for (size_t index = info.input_count;
       const DfTensorSpec *input = df_module_batch_input(module, index); ++index)
    printSpec("Step input", *input);
  for (size_t index = 0; const DfVariableSpec *variable = df_module_variable(module, index);
       ++index)
    std::printf("%-12s%s: %s\n", variable->is_parameter ? "Parameter" : "Statistic",
                text::printable(variable->tensor.name).c_str(),
                describe(df_element_name(variable->tensor.type),
                         {variable->tensor.shape, variable->tensor.rank})
                    .c_str());
  for (size_t index = 0; const DfMetadata *entry = df_module_metadata(module, index); ++index)
    std::printf("%-12s%s: %s\n", "Metadata", text::printable(entry->key).c_str(),
                text::quote(entry->value).c_str());
  std::printf("%-12s%zu\n", "Kernels", info.kernel_count);
  std::printf("%-12s%lld bytes\n", "Weights", static_cast<long long>(info.weight_bytes));
  if (info.repacked_bytes > 0)
    std::printf("%-12s%lld bytes\n", "Repacked", static_cast<long long>(info.repacked_bytes));
  std::string resources;
  for (const char *resource : std::span(info.resources, info.resource_count))
    resources += (resources.empty() ? "" : ", ") + std::string(resource);
  std::printf("%-12s%s\n", "Resources", resources.empty() ? "none" : resources.c_str());
}

void printSummary(const std::string &name, const ArrayValue &array) {
  constexpr size_t shownValues = 8;
  size_t count = 1;
  for (int64_t size : array.shape)
    count *= size;
  std::printf("%s: %s\n", text::printable(name).c_str(),
              describe(array.elementType, array.shape).c_str());
  if (count == 0)
    return;
  DfElementType type = findElementType(array.elementType);
  if (isNarrow(type)) {
    std::printf("  as bytes:");
    for (unsigned char byte : array.bytes.substr(0, shownValues))
      std::printf(" 0x%02x", byte);
    std::printf(count > shownValues ? " ...\n" : "\n");
    return;
  }
  size_t bytes = array.bytes.size() / count;
  double lowest = NAN, highest = NAN, total = 0;
  std::printf(" ");
  for (size_t position = 0; position < count; ++position) {
    double value = decodeElement(type, {&array.bytes[position * bytes], bytes});
    lowest = std::fmin(lowest, value);
    highest = std::fmax(highest, value);
    total += value;
    if (position < shownValues)
      std::printf(value == std::trunc(value) ? " %.16g" : " %.6g", value);
  }
  if (count > shownValues)
    std::printf(" ...\n  min %.6g, mean %.6g, max %.6g", lowest, total / double(count), highest);
  std::printf("\n");
}

void printTimes(std::vector<double> seconds, int threads) {
  std::ranges::sort(seconds);
  auto milliseconds = [&](double quantile) {
    return 1e3 * seconds[size_t(quantile * double(seconds.size() - 1))];
  };
  std::printf("%zu runs on %d thread%s: median %.3f ms, fastest %.3f ms, 90th percentile %.3f ms\n",
              seconds.size(), threads, threads == 1 ? "" : "s", milliseconds(0.5), milliseconds(0),
              milliseconds(0.9));
}

} // namespace dropforge
