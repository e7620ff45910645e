// Dropout.

#include "dropforge/IR/Evaluate.h"
#include "lib/Onnx/Node.h"

namespace dropforge {
namespace {

Outputs convertDropout(Node &node) {
  GraphBuilder &graph = node.graph;
  Value input = node.getInput(0);
  Type f32 = graph.builder.getF32Type();
  Value ratio = node.hasInput(1)
                    ? graph.cast(node.asScalar(node.getInput(1), "the ratio"), f32)
                    : graph.scalar(node.has("ratio") ? node.getFloat("ratio") : 0.5, f32);
  bool mayBeOn = node.hasInput(2) && matchSplat(node.getInput(2)) != 0 && matchSplat(ratio) != 0;
  if (mayBeOn && node.state.options.mode == ModeOption::Auto)
    refuse("the file leaves this dropout in training mode; --mode=inference removes it");

  auto dropout = DropoutOp::create(graph.builder, graph.location, DropoutMode::Training, input,
                                   ratio, node.state.getKey(), node.state.randomSites++);
  Value mask = dropout.getMask();
  return {dropout.getOutput(),
          node.getVersion() < 10 ? graph.cast(mask, getElementType(input)) : mask};
}

} // namespace

void addRandomConverters(ConverterTable &table) { table.insert({{"Dropout", convertDropout}}); }

} // namespace dropforge
