// The compiler's C++ API. api.test runs this, and checks what it prints.

#include "dropforge/Compiler.h"
#include "dropforge/IR/Model.h"
#include "mlir/Dialect/Arith/IR/Arith.h"
#include "mlir/Pass/Pass.h"
#include "mlir/Pass/PassManager.h"

#include <csignal>
#include <future>
#include <iostream>
#include <sstream>

using namespace dropforge;

namespace {

std::string scaleBy(int factor) {
  return R"(<ir_version: 10, opset_import: ["": 21]> g (float[1] x) => (float[1] y) <float[1] k = {)" +
         std::to_string(factor) + "}> { d = Dropout(x)  y = Mul(d, k) }";
}

float run(const DfModule *module, float x) {
  int64_t length = 1;
  DfTensor input = {"x", DF_FLOAT32, 1, &length, &x};
  DfSession *session = nullptr;
  if (df_session_create(module, 1, &session, nullptr) ||
      df_session_run(session, &input, 1, nullptr))
    std::abort();
  float y = *static_cast<const float *>(df_session_output(session, 0)->data);
  df_session_release(session);
  return y;
}

struct Visit : PassWrapper<Visit, OperationPass<ModuleOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(Visit)
  explicit Visit(std::function<void(ModuleOp)> action) : action(std::move(action)) {}
  void runOnOperation() override { action(getOperation()); }
  void getDependentDialects(DialectRegistry &registry) const override {
    registry.insert<mlir::arith::ArithDialect>();
  }
  std::function<void(ModuleOp)> action;
};

void compileInThreads() {
  auto sumProducts = [](int first) {
    float sum = 0;
    for (int factor = first; factor < first + 5; ++factor)
      sum += run(compileAndLoad({"a.onnxtxt", scaleBy(factor)}).module.get(), 2);
    return sum;
  };
  std::vector<std::future<float>> sums;
  for (int first : {10, 20, 30})
    sums.push_back(std::async(std::launch::async, sumProducts, first));
  for (std::future<float> &sum : sums)
    std::cout << "sum " << sum.get() << '\n';
}

void compileToMemory() {
  std::ostringstream stream;
  compile({"a.onnxtxt", scaleBy(7)}, stream, {});
  std::string bytes = stream.str();
  DfModule *module = nullptr;
  DfError error;
  if (df_module_load_memory(bytes.data(), bytes.size() / 2, &module, &error) == DF_INVALID_MODULE)
    std::cout << error.message << '\n';
  if (df_module_load_memory(bytes.data(), bytes.size(), &module, &error) == DF_OK)
    std::cout << "from memory " << run(module, 3) << '\n';
  df_module_release(module);
}

void watchEachPoint(Hooks hooks) {
  hooks.onStage = [](std::string_view stage) { std::cout << "stage " << stage << '\n'; };
  hooks.addPasses = [](PipelinePoint point, OpPassManager &passes) {
    passes.addPass(std::make_unique<Visit>([point](ModuleOp module) {
      module.walk([&](DropoutOp op) { emitWarning(op.getLoc()) << "seen at " << int(point); });
      std::cout << "point " << int(point) << '\n';
    }));
  };
  CompileResult result = compileAndLoad({"a.onnxtxt", scaleBy(2)}, {}, hooks);
  std::cout << result.warnings.size() << " warning\n";
}

void leaveAForeignOp(Hooks hooks) {
  hooks.addPasses = [](PipelinePoint, OpPassManager &passes) {
    passes.addPass(std::make_unique<Visit>([](ModuleOp module) {
      auto builder = OpBuilder::atBlockBegin(&getMain(module)->front());
      mlir::arith::ConstantIndexOp::create(builder, module.getLoc(), 1);
    }));
  };
  CompileResult result = compileAndLoad({"a.onnxtxt", scaleBy(2)}, {}, hooks);
  std::cout << "succeeded " << result.succeeded() << ", loaded " << bool(result.module) << '\n';
}

void followAFixIt() {
  Source source = {"a.onnxtxt", R"(<ir_version: 10, opset_import: ["": 21]>
      g (float[] x) => (float[] y) { y = Neg(x) })"};
  Message error = compileAndLoad(source).messages.at(0);
  std::cout << getCodeName(error.code) << ": " << error.text << '\n';

  Hooks hooks;
  hooks.spellOption = [](const OptionSetting &setting) {
    return std::string("the menu for ") + getOptionName(setting.option);
  };
  std::cout << compileAndLoad(source, {}, hooks).error << '\n';

  CompileOptions options;
  if (const FixIt &fix = error.fixes.at(0); fix.option == OptionId::shapes)
    options.shapes[fix.values.at(0)] = {1};
  std::cout << "fixed " << run(compileAndLoad(source, options).module.get(), 4) << '\n';
}

void useTheCache(const std::string &folder) {
  std::string model = scaleBy(5);
  Source source = {"a.onnxtxt", model};
  CacheOptions cache = {folder};
  std::ostringstream compiled, fetched;
  std::cout << "cached " << compile(source, compiled, {}, {}, cache).fromCache;
  std::cout << compile(source, fetched, {}, {}, cache).fromCache;
  CompileResult result = compileAndLoad(source, {}, {}, cache);
  std::cout << result.fromCache << ", same bytes " << (compiled.str() == fetched.str())
            << ", result " << run(result.module.get(), 3) << '\n';
  Hooks hooks;
  hooks.addPasses = [](PipelinePoint, OpPassManager &) {};
  std::cout << "cached with passes " << compileAndLoad(source, {}, hooks, cache).fromCache << '\n';
}

} // namespace

int main(int, char **argv) {
  compileInThreads();
  compileToMemory();
  followAFixIt();
  useTheCache(argv[1]);
  Hooks hooks;
  hooks.onMessage = [](const Message &message) {
    std::cout << "message " << int(message.severity) << " [" << message.node << "] " << message.text
              << '\n';
  };
  watchEachPoint(hooks);
  leaveAForeignOp(hooks);
  compile({"a.onnxtxt", scaleBy(2)}, "/no/such/folder/a.so", {}, hooks);
  std::cout << "signals untouched " << (std::signal(SIGTERM, SIG_DFL) == SIG_DFL) << '\n';
}
