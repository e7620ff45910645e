#include "lib/Onnx/Training/InsertDropout.h"

#include "dropforge/IR/Ops/Loops.h"
#include "dropforge/IR/Ops/Random.h"
#include "lib/Onnx/File/GraphUtils.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Support/Glob.h"
#include "lib/Support/Numbers.h"

namespace dropforge {
namespace {

/// The first output that the node does not omit.
StringRef getFirstOutput(const onnx::NodeProto &node) {
  auto found = llvm::find_if(node.output(), [](auto &name) { return !name.empty(); });
  return found == node.output().end() ? StringRef() : *found;
}

/// Whether `value` depends on the contents of an input, and not only on weights and sizes.
bool isActivation(Value value) {
  SmallVector<Value> pending = {value};
  for (DenseSet<Value> seen; !pending.empty();) {
    Value next = pending.pop_back_val();
    if (!isGraphTensor(next.getType()) || !seen.insert(next).second)
      continue;
    Operation *op = next.getDefiningOp();
    if (!op || isa<DropoutOp>(op))
      return true;
    llvm::append_range(pending, getCapturedValues(op));
    llvm::append_range(pending, op->getOperands());
  }
  return false;
}

/// What `output` is, if that rules out a dropout. Otherwise empty.
std::string findObstacle(const OnnxValue &output) {
  if (output.kind != OnnxValue::Tensor)
    return output.describe();
  if (!isWideFloat(output.tensor.getType()))
    return std::string(getElementName(output.tensor.getType()));
  return isActivation(output.tensor) ? "" : "a constant or a weight";
}

} // namespace

InsertedDropouts::InsertedDropouts(const onnx::GraphProto &graph, const RealsByName &ratios) {
  if (ratios.empty())
    return;
  for (const auto &[pattern, ratio] : ratios) {
    // The kernels read the ratio as a float32, in which it must not round to 1.
    if (std::isnan(ratio) || ratio < 0 || float(ratio) >= 1)
      refuse(DiagnosticCode::InvalidOption, "the ratio of {0} must be in [0, 1), but is {1}",
             OptionSetting(OptionId::insertDropout, pattern), toText(ratio));
    globs.push_back({pattern, ratio, "its nodes are in branches that are never taken"});
  }
  std::vector<std::string> names;
  DenseSet<size_t> matching;
  forEachNode(graph, [&](const onnx::NodeProto &node) {
    const std::string &name = names.emplace_back(getName(node));
    Site site = {name, findGlobs(name)};
    matching.insert_range(site.globs);
    sites[getFirstOutput(node)].push_back(std::move(site));
  });
  for (auto [index, own] : llvm::enumerate(globs))
    if (!matching.contains(index))
      refuse(DiagnosticCode::InvalidOption, "{0} {1}",
             OptionSetting(OptionId::insertDropout, own.pattern),
             glob::describeNoMatch(own.pattern, "node", names));
}

SmallVector<size_t> InsertedDropouts::findGlobs(StringRef node) const {
  auto found = llvm::filter_to_vector(llvm::seq(globs.size()), [&](size_t index) {
    return glob::matches(globs[index].pattern, node);
  });
  auto getSpecificity = [&](size_t index) {
    StringRef pattern = globs[index].pattern;
    return pattern == node ? SIZE_MAX : pattern.size() - pattern.count('*');
  };
  std::ranges::sort(found, std::greater(), getSpecificity);
  for (size_t rival : found)
    if (getSpecificity(rival) == getSpecificity(found[0]) &&
        globs[rival].ratio != globs[found[0]].ratio)
      refuse(DiagnosticCode::InvalidOption,
             "the globs {0} and {1} of {2} give the node {3} different ratios; make the one that "
             "should win the longer",
             quote(globs[found[0]].pattern), quote(globs[rival].pattern), OptionId::insertDropout,
             quote(node));
  return found;
}

void InsertedDropouts::insertAfter(const onnx::NodeProto &node, llvm::StringMap<OnnxValue> &scope,
                                   ImportState &state) {
  auto namesakes = sites.find(getFirstOutput(node));
  if (namesakes == sites.end() || namesakes->first().empty() || state.options.insertDropout.empty())
    return;
  const Site *site = llvm::find_if(namesakes->second, [&](const Site &own) {
    return namesakes->second.size() == 1 || own.node == getName(node);
  });
  if (site == namesakes->second.end() || site->globs.empty())
    return;

  OnnxValue &output = scope[namesakes->first()];
  std::string obstacle = findObstacle(output);
  for (size_t index : site->globs)
    if (std::string &known = globs[index].obstacle; !known.empty())
      known = obstacle.empty() ? "" : "the output of " + quote(site->node) + " is " + obstacle;
  double ratio = globs[site->globs.front()].ratio;
  if (!obstacle.empty() || ratio == 0)
    return;
  GraphBuilder &graph = state.graph;
  Type type = getElementType(output.tensor);
  Value ratioValue = graph.scalar(ratio, type.isF64() ? type : graph.builder.getF32Type());
  output = DropoutOp::create(graph.builder, graph.location, output.tensor, ratioValue,
                             state.getKey(), state.nextRandomSite++, state.getIterationsAttr(),
                             /*seed=*/0, state.getDropoutMode(/*isOnInFile=*/false))
               .getOutput();
}

void InsertedDropouts::checkInserted() const {
  for (const Glob &own : globs)
    if (!own.obstacle.empty())
      refuse(DiagnosticCode::InvalidOption,
             "{0} matches no node that computes floats from the model's inputs: {1}",
             OptionSetting(OptionId::insertDropout, own.pattern), own.obstacle);
}

} // namespace dropforge
