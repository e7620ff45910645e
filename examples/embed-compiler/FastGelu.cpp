#include "FastGelu.h"

#include <dropforge/IR/GraphBuilder.h>
#include <dropforge/IR/Model.h>

using namespace dropforge;

namespace {

struct FastGelu : PassWrapper<FastGelu, OperationPass<func::FuncOp>> {
  MLIR_DEFINE_EXPLICIT_INTERNAL_INLINE_TYPE_ID(FastGelu)

  StringRef getArgument() const override { return "fast-gelu"; }

  void runOnOperation() override {
    getOperation().walk([](UnaryOp op) {
      if (op.getKind() != UnaryKind::Gelu)
        return;
      emitRemark(op.getLoc(), "approximated this GELU");
      IRRewriter rewriter(op);
      GraphBuilder graph(rewriter, op.getLoc());
      Value x = op.getInput();
      rewriter.replaceOp(op, graph.mul(x, graph.unary(UnaryKind::Sigmoid, graph.mul(x, 1.702))));
    });
  }
};

} // namespace

std::unique_ptr<Pass> createFastGelu() { return std::make_unique<FastGelu>(); }
