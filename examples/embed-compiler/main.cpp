// Compiles a model from memory, with a pass of our own in the pipeline, and runs it.

#include "FastGelu.h"

#include <dropforge/Compiler.h>
#include <mlir/Pass/PassManager.h>

#include <iostream>
#include <span>

constexpr std::string_view model = R"(
  <ir_version: 10, opset_import: ["": 21]>
  activation (float[n] x) => (float[n] y) { y = Gelu(x) }
)";

int main() {
  dropforge::Hooks hooks;
  hooks.onMessage = [](const dropforge::Message &message) { std::cout << message.text << '\n'; };
  hooks.addPasses = [](dropforge::PipelinePoint point, mlir::OpPassManager &passes) {
    // At this point, a GELU that the exporter wrote as several nodes is one op again.
    if (point == dropforge::PipelinePoint::Simplified)
      passes.addPass(createFastGelu());
  };
  dropforge::CompileResult result = dropforge::compileAndLoad({"gelu.onnxtxt", model}, {}, hooks);
  if (!result.succeeded())
    return 1;

  std::array<float, 3> x = {-1, 0.5, 2};
  int64_t length = x.size();
  DfTensor input = {"x", DF_FLOAT32, 1, &length, x.data()};
  DfSession *session = nullptr;
  DfError error;
  bool failed = df_session_create(result.module.get(), /*threads=*/1, &session, &error) ||
                df_session_run(session, &input, 1, &error);
  if (failed)
    std::cerr << error.message << '\n';
  else
    for (float y :
         std::span(static_cast<const float *>(df_session_output(session, 0)->data), length))
      std::cout << y << '\n';
  df_session_release(session);
  return failed;
}
