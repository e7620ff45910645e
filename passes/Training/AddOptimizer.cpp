#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"
#include "passes/Training/Participation.h"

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
    if (func::FuncOp backward = findTrainingFunction(module, backwardName))
      conditional = findConditionalParameters(backward);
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

  /// The parameter's own number of steps, if a pass may leave it out. It is 0 in an update that
  /// has no gradient for it. Null for other parameters.
  Value findOwnStep() {
    return conditional.contains(current.getName())
               ? graph.setting(("step." + current.getName()).str())
               : nullptr;
  }

  /// Writes the next value of a parameter or a moment, unless this update has no gradient for it.
  Value update(Role role, Value vector) {
    if (Value step = findOwnStep()) {
      Value isLeftOut = graph.broadcast(graph.compare(Predicate::Eq, step, 0), getShape(vector));
      vector = graph.select(isLeftOut, read(role), vector);
    }
    return write(role, vector);
  }

  /// The gradient of the L2 penalty. An infinite element, as a mask has, gets none: it would be
  /// NaN even with a `decay` of 0.
  Value penalize(Value vector, Value decay) {
    Value isFinite = graph.compare(Predicate::Lt, graph.unary(UnaryKind::Abs, vector), INFINITY);
    return scale(graph.keepWhere(isFinite, vector), decay);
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
  DenseSet<StringRef> conditional;
};

void addAccumulate(ModuleOp module) {
  StateFunction function(module, "accumulate");
  function.forEachParameter([&] {
    Value kept = function.read(Role::Gradient);
    function.write(Role::Gradient, function.graph.add(kept, function.read(Role::Pending)));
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
    Value step = function.scale(function.read(Role::Gradient), clipping);
    step = graph.add(step, function.penalize(value, decay));
    if (hasMomentum) {
      Value velocity = function.flushSubnormal(
          graph.add(function.scale(function.read(Role::FirstMoment), momentum), step));
      step = function.combine(step, ofGradient, function.update(Role::FirstMoment, velocity),
                              ofVelocity);
    }
    function.update(Role::Value, graph.sub(value, function.scale(step, rate)));
  });
}

void addAdam(ModuleOp module, bool decouplesDecay) {
  StateFunction function(module, "update");
  GraphBuilder &graph = function.graph;
  Value rate = graph.setting("lr"), decay = graph.setting("weight_decay");
  Value beta1 = graph.setting("beta1"), beta2 = graph.setting("beta2");
  Value clipping = graph.setting("gradient_scale"), epsilon = graph.setting("eps");
  Value rest1 = graph.complement(beta1), rest2 = graph.complement(beta2);
  Value kept = graph.complement(graph.mul(rate, decay));
  // Gives the step size, and the factor on the root of the second moment.
  auto correctBias = [&](Value step) {
    auto findBias = [&](Value beta) {
      return graph.complement(graph.binary(BinaryKind::Pow, beta, step));
    };
    Value stepSize = graph.div(rate, findBias(beta1));
    return std::pair(stepSize, graph.reciprocal(graph.unary(UnaryKind::Sqrt, findBias(beta2))));
  };
  std::pair common = correctBias(graph.setting("step"));

  function.forEachParameter([&] {
    Value ownStep = function.findOwnStep();
    auto [stepSize, correction] = ownStep ? correctBias(ownStep) : common;
    Value value = function.read(Role::Value),
          gradient = function.scale(function.read(Role::Gradient), clipping);
    if (decouplesDecay)
      value = function.scale(value, kept);
    else
      gradient = graph.add(gradient, function.penalize(value, decay));
    Value mean = function.combine(function.read(Role::FirstMoment), beta1, gradient, rest1);
    mean = function.update(Role::FirstMoment, function.flushSubnormal(mean));
    Value square = graph.square(gradient);
    square = function.update(Role::SecondMoment, function.combine(function.read(Role::SecondMoment),
                                                                  beta2, square, rest2));
    Value root = function.scale(graph.unary(UnaryKind::Sqrt, square), correction);
    Value direction = graph.div(mean, graph.add(root, graph.cast(epsilon, getElementType(root))));
    function.update(Role::Value, graph.sub(value, function.scale(direction, stepSize)));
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
