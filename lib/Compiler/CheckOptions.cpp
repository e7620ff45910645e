#include "lib/Compiler/CheckOptions.h"

#include "dropforge/Codegen/Backend.h"
#include "dropforge/IR/Diagnostics.h"
#include "lib/Support/Numbers.h"

namespace dropforge {
namespace {

/// An option, and whether the caller has set it.
struct Candidate {
  OptionSetting setting;
  bool isGiven;
};

InFlightDiagnostic emitOptionError(Location location) {
  return emitError(location) << DiagnosticCode::InvalidOption;
}

/// If one of the `candidates` is given, emits an error that names it and goes on with `reason`.
LogicalResult refuseAny(Location location, ArrayRef<Candidate> candidates, const auto &...reason) {
  const Candidate *given = llvm::find_if(candidates, std::mem_fn(&Candidate::isGiven));
  if (given == candidates.end())
    return success();
  return ((emitOptionError(location) << given->setting) << ... << reason);
}

LogicalResult checkSymbol(Location location, const CompileOptions &options) {
  if (options.emit != Emit::Object)
    return refuseAny(location, {{OptionId::symbol, !options.symbol.empty()}}, " applies only to ",
                     FixIt(OptionId::emit, "object"));
  if (!options.symbol.empty() && options.symbol != toIdentifier(options.symbol))
    return emitOptionError(location)
           << "the symbol must be a C name of its own, such as "
           << quote(toIdentifier(options.symbol)) << ", but is " << quote(options.symbol);
  return success();
}

LogicalResult checkTarget(Location location, const CompileOptions &options) {
  if (options.target == TargetOption::Cuda && options.quantize != QuantizeOption::None)
    emitWarning(location)
        << DiagnosticCode::OptionHasNoEffect << OptionSetting(OptionId::quantize)
        << " rounds as it does for a CPU, but a GPU still computes in floats, so the "
        << "module is no smaller and no faster";
  if (options.target == TargetOption::Cuda)
    return refuseAny(location,
                     {{OptionId::tilesFor, !options.tilesFor.empty()},
                      {OptionId::guardPages, options.guardPages}},
                     " applies only to ", FixIt(OptionId::target, "cpu"));
  return refuseAny(location,
                   {{OptionId::gpuArchitecture, !options.gpuArchitecture.empty()},
                    {OptionId::tf32, options.tf32},
                    {{OptionId::emit, "ptx"}, options.emit == Emit::Ptx}},
                   " needs ", FixIt(OptionId::target, "cuda"));
}

LogicalResult checkListOfCpus(Location location, const CompileOptions &options) {
  if (!StringRef(options.cpu).contains(','))
    return success();
  return refuseAny(location,
                   {{{OptionId::target, "cuda"}, options.target == TargetOption::Cuda},
                    {{OptionId::emit, "graph"}, options.emit == Emit::Graph},
                    {{OptionId::emit, "dot"}, options.emit == Emit::Dot},
                    {{OptionId::emit, "llvm"}, options.emit == Emit::LLVM}},
                   " takes one CPU, so ", FixIt(OptionId::cpu), " cannot be a list");
}

LogicalResult checkTraining(Location location, const CompileOptions &options) {
  if (options.loss.empty())
    return refuseAny(location,
                     {{OptionId::optimizer, !options.optimizer.empty()},
                      {OptionId::classAxis, options.classAxis.has_value()},
                      {OptionId::labelSmoothing, options.labelSmoothing.has_value()},
                      {OptionId::classWeights, options.classWeights.has_value()},
                      {OptionId::lossReduction, !options.lossReduction.empty()},
                      {OptionId::recompute, options.recompute},
                      {OptionId::train, !options.train.empty()},
                      {OptionId::freeze, !options.freeze.empty()}},
                     " needs ", FixIt(OptionId::loss));
  if (!options.state.empty())
    return emitOptionError(location) << OptionId::state << " does not fit " << OptionId::loss
                                     << ", since no gradient flows from one run to the next";
  if (options.mode != ModeOption::Training)
    return emitOptionError(location)
           << OptionId::loss << " needs " << FixIt(OptionId::mode, "training");
  return refuseAny(
      location,
      {{OptionId::quantize, options.quantize != QuantizeOption::None && options.lora.empty()}},
      " does not fit ", OptionId::loss,
      ", since rounded weights cannot be trained; quantise the trained model, or train adapters "
      "with ",
      FixIt(OptionId::lora));
}

LogicalResult checkAdapters(Location location, const CompileOptions &options) {
  constexpr int64_t highestRank = 4096;
  if (int64_t rank = options.loraRank.value_or(1); rank < 1 || rank > highestRank)
    return emitOptionError(location)
           << OptionId::loraRank << " must be from 1 to " << highestRank << ", but is " << rank;
  if (double alpha = options.loraAlpha.value_or(1); !(alpha > 0 && std::isfinite(float(alpha))))
    return emitOptionError(location)
           << OptionId::loraAlpha << " must be a positive number, but is " << toText(alpha);
  if (double ratio = options.loraDropout.value_or(0); !(ratio >= 0 && float(ratio) < 1))
    return emitOptionError(location)
           << OptionId::loraDropout << " must be in [0, 1), but is " << toText(ratio);
  // A file of weights may bring its own adapters.
  if (!options.weights.empty())
    return success();
  if (options.lora.empty())
    return refuseAny(location,
                     {{OptionId::loraRank, options.loraRank.has_value()},
                      {OptionId::loraAlpha, options.loraAlpha.has_value()},
                      {OptionId::loraDropout, options.loraDropout.has_value()}},
                     " needs ", FixIt(OptionId::lora));
  return refuseAny(location, {{OptionId::lora, options.loss.empty() || options.emit == Emit::Onnx}},
                   " needs ", FixIt(OptionId::loss), " to train adapters, or ",
                   FixIt(OptionId::weights), " to deploy them");
}

void warnIfInsertedDropoutIsOff(Location location, const CompileOptions &options) {
  bool keepsDropout = options.mode == ModeOption::Training || options.dropoutAlways;
  if (options.insertDropout.empty() || (keepsDropout && options.emit != Emit::Onnx))
    return;
  InFlightDiagnostic warning = emitWarning(location);
  warning << DiagnosticCode::OptionHasNoEffect << OptionSetting(OptionId::insertDropout)
          << " has no effect";
  if (options.emit == Emit::Onnx)
    warning << ", since " << OptionSetting(OptionId::emit, "onnx") << " writes no dropout";
  else
    warning << " without " << FixIt(OptionId::dropoutAlways, "always") << " or "
            << OptionSetting(OptionId::mode, "training");
}

LogicalResult checkAutograd(Location location, const CompileOptions &options) {
  if (options.differentiate.empty())
    return refuseAny(location, {{OptionId::direction, options.direction != DirectionOption::None}},
                     " needs ", FixIt(OptionId::differentiate));
  if (options.direction == DirectionOption::None)
    return emitOptionError(location)
           << OptionId::differentiate << " needs " << FixIt(OptionId::direction, "forward")
           << " or " << FixIt(OptionId::direction, "backward");
  return refuseAny(
      location,
      {{OptionId::loss, !options.loss.empty()},
       {OptionId::state, !options.state.empty()},
       {OptionId::quantize, options.quantize != QuantizeOption::None},
       {{OptionId::precision, "float16"}, options.precision == PrecisionOption::Float16},
       {{OptionId::target, "cuda"}, options.target == TargetOption::Cuda},
       {{OptionId::emit, "onnx"}, options.emit == Emit::Onnx}},
      " does not fit ", OptionId::differentiate);
}

LogicalResult checkOnnxOutput(Location location, const CompileOptions &options) {
  if (failed(refuseAny(location,
                       {{OptionId::quantize, options.quantize != QuantizeOption::None},
                        {OptionId::precision, options.precision != PrecisionOption::Float32}},
                       " does not fit ", OptionSetting(OptionId::emit, "onnx"),
                       ", which writes the model with the types that it has")) ||
      failed(refuseAny(location, {{OptionId::state, !options.state.empty()}}, " does not fit ",
                       OptionSetting(OptionId::emit, "onnx"), ", since an ONNX file has no state")))
    return failure();
  return refuseAny(location,
                   {{{OptionId::dropoutAlways, "always"}, options.dropoutAlways},
                    {{OptionId::batchNorm, "batch"}, options.batchNorm == BatchNormOption::Batch}},
                   " does not fit ", OptionSetting(OptionId::emit, "onnx"),
                   ", which writes the model with dropout off and with running statistics");
}

} // namespace

LogicalResult checkOptions(Location location, const CompileOptions &options) {
  if (failed(checkSymbol(location, options)) || failed(checkAdapters(location, options)) ||
      failed(checkAutograd(location, options)))
    return failure();
  warnIfInsertedDropoutIsOff(location, options);
  // Writing ONNX involves neither a target nor training.
  if (options.emit == Emit::Onnx)
    return checkOnnxOutput(location, options);
  return failure(failed(checkTarget(location, options)) ||
                 failed(checkListOfCpus(location, options)) ||
                 failed(checkTraining(location, options)));
}

LogicalResult checkOptionsForMlir(Location location, const ImportOptions &options, Mode recorded) {
  if (failed(refuseAny(location,
                       {{OptionId::dims, !options.dims.empty()},
                        {OptionId::shapes, !options.shapes.empty()},
                        {OptionId::constants, !options.constants.empty()},
                        {OptionId::state, !options.state.empty()},
                        {OptionId::insertDropout, !options.insertDropout.empty()},
                        {OptionId::fixDefaults, options.fixDefaults},
                        {OptionId::batchNorm, options.batchNorm != BatchNormOption::ByMode},
                        {OptionId::weights, !options.weights.empty()},
                        {OptionId::lora, !options.lora.empty()},
                        {OptionId::differentiate, !options.differentiate.empty()},
                        {OptionId::loss, !options.loss.empty()}},
                       " applies only to ONNX files")))
    return failure();
  if (options.mode != ModeOption::Auto &&
      (options.mode == ModeOption::Training) != (recorded == Mode::Training))
    return emitOptionError(location)
           << "the file records the mode " << stringifyMode(recorded) << ", which "
           << OptionId::mode << " cannot change; import the ONNX model again";
  return success();
}

} // namespace dropforge
