#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/Passes/Training.h"

#include <cfloat>

namespace dropforge {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "dropforge/Passes/Training.h.inc"

namespace {

/// Builds one function over all parameters.
class StateFunction {
public:
  StateFunction(ModuleOp module, StringRef name)
      : builder(OpBuilder::atBlockEnd(module.getBody())), graph(builder, module.getLoc()),
        function(
            func::FuncOp::create(builder, module.getLoc(), name, builder.getFunctionType({}, {}))) {
    builder.setInsertionPointToEnd(function.addEntryBlock());
  }
  ~StateFunction() { setResults(function, results); }

  void forEachParameter(function_ref<void()> body) {
    for (VariableOp parameter : getParameters(function->getParentOfType<ModuleOp>())) {
      current = parameter;
      graph.location =
          getNodeLocation(builder.getContext(), parameter.getName(), function.getName());
      body();
    }
  }

  /// As a vector, so that parameters of one size share a kernel.
  Value read(Role role) {
    Value tensor = graph.read(current.getState(role), current.getType());
    return graph.reshape(tensor, getElementCount(tensor));
  }

  Value write(Role role, Value vector) {
    results.push_back(Result::written(graph.reshape(vector, getShape(current.getType())),
                                      current.getState(role)));
    return vector;
  }

  /// `factor` is an `f64` scalar.
  Value scale(Value vector, Value factor) {
    return graph.mul(vector, graph.cast(factor, getElementType(vector)));
  }
  Value combine(Value x, Value xFactor, Value y, Value yFactor) {
    Value first = scale(x, xFactor);
    return graph.add(first, scale(y, yFactor));
  }

  /// The momentum of a dead unit decays to a subnormal number and stays there, which is slow.
  Value flushSubnormal(Value vector) {
    double smallest = getElementType(vector).isF64() ? DBL_MIN : FLT_MIN;
    Value isTiny = graph.compare(Predicate::Lt, graph.unary(UnaryKind::Abs, vector), smallest);
    return graph.select(isTiny, graph.splat(0, vector), vector);
  }

  OpBuilder builder;
  GraphBuilder graph;
  SmallVector<Result> results;

private:
  func::FuncOp function;
  VariableOp current;
};

void addAccumulate(ModuleOp module) {
  StateFunction function(module, "accumulate");
  function.forEachParameter([&] {
    Value kept = function.read(Role::Gradient);
    function.write(Role::Gradient, function.graph.add(kept, function.read(Role::Fresh)));
  });
}

void addNorm(ModuleOp module) {
  StateFunction function(module, "norm");
  GraphBuilder &graph = function.graph;
  Value total = graph.scalar(0, function.builder.getF64Type());
  function.forEachParameter([&] {
    Value gradient = graph.cast(function.read(Role::Gradient), function.builder.getF64Type());
    total = graph.add(total, graph.reduceAll(ReduceKind::Sum, graph.square(gradient)));
  });
  function.results.push_back(Result::named(graph.unary(UnaryKind::Sqrt, total), "norm"));
}

void addSgd(ModuleOp module, bool hasMomentum) {
  StateFunction function(module, hasMomentum ? "update" : "update_without_momentum");
  GraphBuilder &graph = function.graph;
  Value rate = graph.setting("lr"), decay = graph.setting("weight_decay");
  Value clipping = graph.setting("gradient_scale"), momentum = graph.setting("momentum");
  // Nesterov's step is the gradient plus the scaled velocity, and the plain one is the velocity.
  Value ofGradient = graph.setting("nesterov"), one = graph.splat(1, rate);
  Value ofVelocity = graph.select(graph.compare(Predicate::Eq, ofGradient, 0), one, momentum);
  function.forEachParameter([&] {
    Value value = function.read(Role::Value);
    Value step = function.combine(function.read(Role::Gradient), clipping, value, decay);
    if (hasMomentum) {
      Value velocity = function.flushSubnormal(
          graph.add(function.scale(function.read(Role::FirstMoment), momentum), step));
      step = function.combine(step, ofGradient, function.write(Role::FirstMoment, velocity),
                              ofVelocity);
    }
    function.write(Role::Value, graph.sub(value, function.scale(step, rate)));
  });
}

void addAdam(ModuleOp module, bool decouplesDecay) {
  StateFunction function(module, "update");
  GraphBuilder &graph = function.graph;
  Value rate = graph.setting("lr"), decay = graph.setting("weight_decay");
  Value beta1 = graph.setting("beta1"), beta2 = graph.setting("beta2");
  Value clipping = graph.setting("gradient_scale"), epsilon = graph.setting("eps");
  Value number = graph.setting("step"), rest1 = graph.complement(beta1),
        rest2 = graph.complement(beta2);
  auto findBias = [&](Value beta) {
    return graph.complement(graph.binary(BinaryKind::Pow, beta, number));
  };
  Value stepSize = graph.div(rate, findBias(beta1)),
        kept = graph.complement(graph.mul(rate, decay));
  Value correction = graph.reciprocal(graph.unary(UnaryKind::Sqrt, findBias(beta2)));

  function.forEachParameter([&] {
    Value value = function.read(Role::Value),
          gradient = function.scale(function.read(Role::Gradient), clipping);
    if (decouplesDecay)
      value = function.scale(value, kept);
    else
      gradient = graph.add(gradient, function.scale(value, decay));
    Value mean = function.combine(function.read(Role::FirstMoment), beta1, gradient, rest1);
    mean = function.write(Role::FirstMoment, function.flushSubnormal(mean));
    Value square = graph.square(gradient);
    square = function.write(Role::SecondMoment, function.combine(function.read(Role::SecondMoment),
                                                                 beta2, square, rest2));
    Value root = function.scale(graph.unary(UnaryKind::Sqrt, square), correction);
    Value direction = graph.div(mean, graph.add(root, graph.cast(epsilon, getElementType(root))));
    function.write(Role::Value, graph.sub(value, function.scale(direction, stepSize)));
  });
}

struct AddOptimizer : impl::AddOptimizerBase<AddOptimizer> {
  void runOnOperation() override {
    ModuleOp module = getOperation();
    TrainingOp training = findTraining(module);
    if (!training || module.lookupSymbol("update"))
      return;
    addAccumulate(module);
    addNorm(module);
    if (training.getOptimizer() != Optimizer::Sgd)
      return addAdam(module, /*decouplesDecay=*/training.getOptimizer() == Optimizer::AdamW);
    addSgd(module, /*hasMomentum=*/true);
    addSgd(module, /*hasMomentum=*/false);
  }
};

} // namespace
} // namespace dropforge
