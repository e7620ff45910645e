#include "lib/Onnx/State/StatePairs.h"

#include "lib/Onnx/Refusal.h"
#include "lib/Support/Text.h"

namespace dropforge {
namespace {

using Names = std::vector<std::string>;

Names listNames(const google::protobuf::RepeatedPtrField<onnx::ValueInfoProto> &values) {
  Names names;
  for (const onnx::ValueInfoProto &value : values)
    names.push_back(value.name());
  return names;
}

template <typename... Values>
[[noreturn]] void refuseState(const char *format, Values &&...values) {
  refuse(DiagnosticCode::InvalidOption, "{0}: {1}", OptionId::state,
         formatv(format, std::forward<Values>(values)...).str());
}

/// The text that the one `*` of `pattern` stands for in `name`, if that matches.
std::optional<StringRef> matchPattern(StringRef pattern, StringRef name) {
  auto [prefix, suffix] = pattern.split('*');
  return name.consume_front(prefix) && name.consume_back(suffix) ? std::optional(name)
                                                                 : std::nullopt;
}

std::string fillPattern(StringRef pattern, StringRef text) {
  auto [prefix, suffix] = pattern.split('*');
  return (prefix + text + suffix).str();
}

/// The names that share the longest beginning with `pattern` come first.
Names sortByLikeness(Names names, StringRef pattern) {
  std::ranges::sort(names, {}, [&](StringRef name) {
    return std::pair(name.begin() - std::ranges::mismatch(name, pattern).in1, name);
  });
  return names;
}

/// The pairs of names that one use of the option stands for.
std::vector<std::pair<std::string, std::string>> expand(StringRef input, StringRef output,
                                                        const Names &inputs, const Names &outputs) {
  // A name that the model has is no pattern, even if it has a `*`.
  if (llvm::is_contained(inputs, input) || (!input.contains('*') && !output.contains('*')))
    return {{input.str(), output.str()}};
  if (input.count('*') != 1 || output.count('*') != 1)
    refuseState("a pattern needs exactly one * on each side, but {0} is paired with {1}",
                quote(input), quote(output));
  std::vector<std::pair<std::string, std::string>> pairs;
  for (const std::string &name : inputs)
    if (std::optional<StringRef> text = matchPattern(input, name))
      pairs.emplace_back(name, fillPattern(output, *text));
  if (pairs.empty())
    refuseState("the pattern {0} matches no input; the model has {1}", quote(input),
                text::list(sortByLikeness(inputs, input)));
  // An input with no output stays an input, as does the cache of a decoder's cross-attention.
  auto isUnpaired = [&](const auto &pair) { return !llvm::is_contained(outputs, pair.second); };
  if (!llvm::all_of(pairs, isUnpaired))
    std::erase_if(pairs, isUnpaired);
  return pairs;
}

} // namespace

std::vector<StatePair> findStatePairs(const onnx::GraphProto &graph, const Signature &signature,
                                      const NamesByName &option) {
  Names inputs, outputs = listNames(graph.output());
  for (const ModelInput &input : signature.inputs)
    inputs.push_back(input.name);
  std::map<size_t, std::string> outputOfInput;
  std::map<std::string, std::string> inputOfOutput;
  for (const auto &[inputPattern, outputPattern] : option)
    for (const auto &[input, output] : expand(inputPattern, outputPattern, inputs, outputs)) {
      auto position = size_t(llvm::find(inputs, input) - inputs.begin());
      if (position == inputs.size() && llvm::is_contained(listNames(graph.input()), input))
        refuseState("the input {0} is a constant, so it cannot be state", quote(input));
      if (position == inputs.size())
        refuseState("the model has {0}", text::describeUnknown("input", input, inputs));
      if (!llvm::is_contained(outputs, output))
        refuseState("for the input {0}, the model has {1}", quote(input),
                    text::describeUnknown("output", output, sortByLikeness(outputs, output)));
      if (signature.sequences.contains(input))
        refuseState("the input {0} is a sequence, but a state must be a tensor", quote(input));
      if (auto [first, isNew] = outputOfInput.try_emplace(position, output); !isNew)
        refuseState("the input {0} is paired twice, with {1} and with {2}", quote(input),
                    quote(first->second), quote(output));
      if (auto [first, isNew] = inputOfOutput.try_emplace(output, input); !isNew)
        refuseState("the output {0} is paired twice, with {1} and with {2}", quote(output),
                    quote(first->second), quote(input));
    }
  std::vector<StatePair> pairs;
  pairs.reserve(outputOfInput.size());
  for (const auto &[input, output] : outputOfInput)
    pairs.push_back({input, output});
  return pairs;
}

} // namespace dropforge
