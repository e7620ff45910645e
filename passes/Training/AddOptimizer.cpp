// Builds the optimizer as ordinary graphs, so that each parameter's update fuses into one kernel.
//
// The runtime turns each parameter's hyperparameters into the scalar factors of its update. So
// parameters can have different hyperparameters, and still share their kernels.
//
// On a GPU a launch costs as much as updating a million numbers. So there each function works on
// the blocks that hold all parameters, and looks up the factors for each cache line of those.

#include "dropforge/IR/GraphBuilder.h"
#include "dropforge/IR/Ops/Indexing.h"
#include "dropforge/IR/Ops/State.h"
#include "dropforge/IR/Target.h"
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
    if (getTarget(module).isGpu())
      block = getParameterBlockType(module);
  }
  ~OptimizerFunction() { setResults(function, results); }

  /// Calls `body` once for each parameter, or once for all. The methods below then refer to those.
  void forEachParameter(function_ref<void()> body) {
    auto visit = [&](StringAttr ownName, Type ownType) {
      name = ownName;
      type = ownType;
      graph.location = getNodeLocation(
          builder.getContext(), block ? "all parameters" : name.getValue(), function.getName());
      body();
    };
    if (block)
      return visit(builder.getStringAttr(""), block);
    for (VariableOp parameter : getParameters(getModule()))
      visit(parameter.getNameAttr(), parameter.getType());
  }

  /// Reads one of the parameter's buffers, flattened so that parameters with equally many elements
  /// share a kernel.
  Value read(Role role) {
    Value tensor = graph.read(StateAttr::get(role, name), type);
    return block ? tensor : graph.reshape(tensor, getElementCount(tensor));
  }

  /// Makes `vector` the next value of one of the parameter's buffers, and returns it.
  Value write(Role role, Value vector) {
    results.push_back(
        Result::written(graph.reshape(vector, getShape(type)), StateAttr::get(role, name)));
    return vector;
  }

  /// Reads the parameter's own setting `factor`, which has the parameter's element type.
  Value readFactor(StringRef factor) {
    auto readSetting = [&](const Twine &setting, Type ownType) {
      return graph.read(StateAttr::get(Role::Setting, builder.getStringAttr(setting)), ownType);
    };
    Type element = getElementTypeOrSelf(type);
    if (!block)
      return readSetting(factor + "." + name.getValue(), getTensorType({}, element));
    // The list is broadcast before the lookup, since fusion would end a kernel at a broadcast after
    // it.
    Value list = graph.unsqueeze(readSetting(factor, getSettingListType(getModule(), element)), 2);
    Shape shape = getShape(list);
    shape.back() = block.getDimSize(1);
    Value owners =
        readSetting(lineOwnersName, getTensorType({block.getDimSize(0)}, builder.getI32Type()));
    return graph.create<GatherOp>(block, graph.broadcast(list, shape),
                                  ValueRange{owners, graph.splat(0, owners)},
                                  /*axis=*/0, /*in_bounds=*/true);
  }

  Value scale(Value vector, StringRef factor) { return graph.mul(vector, readFactor(factor)); }
  /// `x * xFactor + y * yFactor`
  Value combine(Value x, StringRef xFactor, Value y, StringRef yFactor) {
    Value first = scale(x, xFactor);
    return graph.add(first, scale(y, yFactor));
  }

  /// The parameter's gradient, times the factor by which clipping scales all of them.
  Value readClippedGradient() { return scale(read(Role::Gradient), "gradient_scale"); }

  /// Writes the next value of a parameter or a moment, unless this update has no gradient for it.
  Value update(Role role, Value vector) {
    if (block ? !conditional.empty() : conditional.contains(name)) {
      Value hasNoGradient = graph.broadcast(
          graph.compare(Predicate::Eq, readFactor("has_gradient"), 0), getShape(vector));
      vector = graph.select(hasNoGradient, read(role), vector);
    }
    return write(role, vector);
  }

  /// The gradient of the L2 penalty, `decay * vector`. An infinite element, as in an attention
  /// mask, gets 0, since multiplying it would give NaN even with a `decay` of 0.
  Value penalize(Value vector) {
    return scale(graph.keepWhere(graph.isFinite(vector), vector), "decay");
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
  ModuleOp getModule() { return function->getParentOfType<ModuleOp>(); }

  func::FuncOp function;
  RankedTensorType block; ///< Null unless the function works on all parameters at once.
  StringAttr name;        ///< Of the current parameter, as is `type`.
  Type type;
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

/// Adds the update of `torch.optim.SGD`. Its factors give the forms with and without Nesterov's
/// momentum, and that of a parameter which has none.
///
///   g = gradient * gradient_scale + decay * value
///   velocity = first_keep * velocity + first_gain * g
///   value -= step_size * (of_gradient * g + of_velocity * velocity)
void addSgd(ModuleOp module, bool hasMomentum) {
  OptimizerFunction function(module, hasMomentum ? "update" : "update_without_momentum");
  GraphBuilder &graph = function.graph;
  function.forEachParameter([&] {
    Value value = function.read(Role::Value), step = function.readClippedGradient();
    step = graph.add(step, function.penalize(value));
    if (hasMomentum) {
      Value velocity = function.flushSubnormal(
          function.combine(function.read(Role::FirstMoment), "first_keep", step, "first_gain"));
      step = function.combine(step, "of_gradient", function.update(Role::FirstMoment, velocity),
                              "of_velocity");
    }
    function.update(Role::Value, graph.sub(value, function.scale(step, "step_size")));
  });
}

/// Adds the update of `torch.optim.Adam`, or of `AdamW` if it `decouplesDecay`:
///
///   g = gradient * gradient_scale
///   Adam: g += decay * value        AdamW: value *= decay
///   m = first_keep * m + first_gain * g
///   v = second_keep * v + second_gain * g^2
///   value -= step_size * m / (sqrt(v) * correction + eps)
void addAdam(ModuleOp module, bool decouplesDecay) {
  OptimizerFunction function(module, "update");
  GraphBuilder &graph = function.graph;
  function.forEachParameter([&] {
    Value value = function.read(Role::Value), gradient = function.readClippedGradient();
    if (decouplesDecay)
      value = function.scale(value, "decay");
    else
      gradient = graph.add(gradient, function.penalize(value));
    Value mean =
        function.combine(function.read(Role::FirstMoment), "first_keep", gradient, "first_gain");
    mean = function.update(Role::FirstMoment, function.flushSubnormal(mean));
    Value square = graph.square(gradient);
    square =
        function.combine(function.read(Role::SecondMoment), "second_keep", square, "second_gain");
    square = function.update(Role::SecondMoment, square);
    Value root = function.scale(graph.unary(UnaryKind::Sqrt, square), "correction");
    Value direction = graph.div(mean, graph.add(root, function.readFactor("eps")));
    function.update(Role::Value, graph.sub(value, function.scale(direction, "step_size")));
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
