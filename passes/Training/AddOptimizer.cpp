// Builds the optimizer as ordinary graphs, so that each parameter's update fuses into one kernel.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/Passes/Training.h"
#include "passes/Training/ConditionalParameters.h"

#include <cfloat>

namespace dropforge {

#define GEN_PASS_DEF_ADDOPTIMIZER
#include "dropforge/Passes/Training.h.inc"

namespace {

/// Builds a function that does the same to each parameter's buffers. The destructor ends its body.
class OptimizerFunction {
public:
  OptimizerFunction(ModuleOp module, StringRef name)
      : builder(OpBuilder::atBlockEnd(module.getBody())), graph(builder, module.getLoc()),
        function(
            func::FuncOp::create(builder, module.getLoc(), name, builder.getFunctionType({}, {}))) {
    builder.setInsertionPointToEnd(function.addEntryBlock());
    if (func::FuncOp backward = findTrainingFunction(module, backwardName))
      conditional = findConditionalParameters(backward);
  }
  ~OptimizerFunction() { setResults(function, results); }

  /// Calls `body` once for each parameter. The methods below then refer to that parameter.
  void forEachParameter(function_ref<void()> body) {
    for (VariableOp parameter : getParameters(function->getParentOfType<ModuleOp>())) {
      current = parameter;
      graph.location =
          getNodeLocation(builder.getContext(), parameter.getName(), function.getName());
      body();
    }
  }

  /// Reads one of the parameter's buffers, flattened so that parameters with equally many elements
  /// share a kernel.
  Value read(Role role) {
    Value tensor = graph.read(current.getState(role), current.getType());
    return graph.reshape(tensor, getElementCount(tensor));
  }

  /// Makes `vector` the next value of one of the parameter's buffers, and returns it.
  Value write(Role role, Value vector) {
    results.push_back(Result::written(graph.reshape(vector, getShape(current.getType())),
                                      current.getState(role)));
    return vector;
  }

  /// The step count of a conditional parameter, or null for any other. The runtime sets it to 0 for
  /// an update in which the parameter has no gradient.
  Value findOwnStep() {
    return conditional.contains(current.getName())
               ? graph.setting(("step." + current.getName()).str())
               : nullptr;
  }

  /// Writes the next value of a parameter or a moment, unless this update has no gradient for it.
  Value update(Role role, Value vector) {
    if (Value step = findOwnStep()) {
      Value hasNoGradient =
          graph.broadcast(graph.compare(Predicate::Eq, step, 0), getShape(vector));
      vector = graph.select(hasNoGradient, read(role), vector);
    }
    return write(role, vector);
  }

  /// The gradient of the L2 penalty, `decay * vector`. An infinite element, as in an attention
  /// mask, gets 0, since multiplying it would give NaN even with a `decay` of 0.
  Value penalize(Value vector, Value decay) {
    return scale(graph.keepWhere(graph.isFinite(vector), vector), decay);
  }

  /// Multiplies `vector` by the `f64` scalar `factor`.
  Value scale(Value vector, Value factor) {
    return graph.mul(vector, graph.cast(factor, getElementType(vector)));
  }
  /// `x * xFactor + y * yFactor`, with `f64` scalars as the factors.
  Value combine(Value x, Value xFactor, Value y, Value yFactor) {
    Value first = scale(x, xFactor);
    return graph.add(first, scale(y, yFactor));
  }

  /// Replaces subnormal numbers with 0. Where a gradient stays 0, the momentum would otherwise
  /// decay to a subnormal number and remain one, and CPUs are very slow at arithmetic on those.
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

/// Adds `@accumulate`: `gradient += pending`.
void addAccumulate(ModuleOp module) {
  OptimizerFunction function(module, "accumulate");
  function.forEachParameter([&] {
    Value accumulated = function.read(Role::Gradient);
    function.write(Role::Gradient, function.graph.add(accumulated, function.read(Role::Pending)));
  });
}

/// Adds `@norm`, the L2 norm of all gradients together. It sums in `f64`, where no `f32` overflows.
void addNorm(ModuleOp module) {
  OptimizerFunction function(module, "norm");
  GraphBuilder &graph = function.graph;
  Value total = graph.scalar(0, function.builder.getF64Type());
  function.forEachParameter([&] {
    Value gradient = graph.cast(function.read(Role::Gradient), function.builder.getF64Type());
    total = graph.add(total, graph.reduceAll(ReduceKind::Sum, graph.square(gradient)));
  });
  function.results.push_back(Result::named(graph.unary(UnaryKind::Sqrt, total), "norm"));
}

/// Adds the update of `torch.optim.SGD`:
///
///   g = gradient * gradient_scale + weight_decay * value
///   velocity = momentum * velocity + g
///   value -= lr * (nesterov ? g + momentum * velocity : velocity)
void addSgd(ModuleOp module, bool hasMomentum) {
  OptimizerFunction function(module, hasMomentum ? "update" : "update_without_momentum");
  GraphBuilder &graph = function.graph;
  Value learningRate = graph.setting("lr"), decay = graph.setting("weight_decay");
  Value gradientScale = graph.setting("gradient_scale"), momentum = graph.setting("momentum");
  // Both forms of the step are `ofGradient * g + ofVelocity * velocity`, so one kernel serves both.
  Value ofGradient = graph.setting("nesterov"), one = graph.splat(1, learningRate);
  Value ofVelocity = graph.select(graph.compare(Predicate::Eq, ofGradient, 0), one, momentum);
  function.forEachParameter([&] {
    Value value = function.read(Role::Value);
    Value step = function.scale(function.read(Role::Gradient), gradientScale);
    step = graph.add(step, function.penalize(value, decay));
    if (hasMomentum) {
      Value velocity = function.flushSubnormal(
          graph.add(function.scale(function.read(Role::FirstMoment), momentum), step));
      step = function.combine(step, ofGradient, function.update(Role::FirstMoment, velocity),
                              ofVelocity);
    }
    function.update(Role::Value, graph.sub(value, function.scale(step, learningRate)));
  });
}

/// Adds the update of `torch.optim.Adam`, or of `AdamW` if it `decouplesDecay`:
///
///   g = gradient * gradient_scale
///   Adam: g += weight_decay * value        AdamW: value *= 1 - lr * weight_decay
///   m = beta1 * m + (1 - beta1) * g
///   v = beta2 * v + (1 - beta2) * g^2
///   value -= lr / (1 - beta1^step) * m / (sqrt(v) / sqrt(1 - beta2^step) + eps)
void addAdam(ModuleOp module, bool decouplesDecay) {
  OptimizerFunction function(module, "update");
  GraphBuilder &graph = function.graph;
  Value learningRate = graph.setting("lr"), decay = graph.setting("weight_decay");
  Value beta1 = graph.setting("beta1"), beta2 = graph.setting("beta2");
  Value gradientScale = graph.setting("gradient_scale"), epsilon = graph.setting("eps");
  Value oneMinusBeta1 = graph.complement(beta1), oneMinusBeta2 = graph.complement(beta2);
  Value decayFactor = graph.complement(graph.mul(learningRate, decay));
  // Gives the bias-corrected step size, and the factor that corrects `sqrt(v)`.
  auto correctBias = [&](Value step) {
    auto findBias = [&](Value beta) {
      return graph.complement(graph.binary(BinaryKind::Pow, beta, step));
    };
    Value stepSize = graph.div(learningRate, findBias(beta1));
    return std::pair(stepSize, graph.reciprocal(graph.unary(UnaryKind::Sqrt, findBias(beta2))));
  };
  std::pair common = correctBias(graph.setting("step"));

  function.forEachParameter([&] {
    Value ownStep = function.findOwnStep();
    auto [stepSize, correction] = ownStep ? correctBias(ownStep) : common;
    Value value = function.read(Role::Value),
          gradient = function.scale(function.read(Role::Gradient), gradientScale);
    if (decouplesDecay)
      value = function.scale(value, decayFactor);
    else
      gradient = graph.add(gradient, function.penalize(value, decay));
    Value mean = function.combine(function.read(Role::FirstMoment), beta1, gradient, oneMinusBeta1);
    mean = function.update(Role::FirstMoment, function.flushSubnormal(mean));
    Value square = graph.square(gradient);
    square = function.update(Role::SecondMoment, function.combine(function.read(Role::SecondMoment),
                                                                  beta2, square, oneMinusBeta2));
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
    numParameters += getParameters(module).size();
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
