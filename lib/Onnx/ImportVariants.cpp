#include "lib/Onnx/ImportVariants.h"

#include "lib/Onnx/GraphImporter.h"
#include "lib/Onnx/OutputTensors.h"
#include "lib/Onnx/Refusal.h"
#include "lib/Onnx/State/StateShapes.h"

#include <deque>

namespace dropforge {
namespace {

/// Each variant goes through the graph passes, though most of its kernels are shared.
constexpr size_t mostVariants = 8;

/// One import, whose diagnostics are held back until it is known to be the one that users see.
struct Attempt {
  void emitDiagnostics(MLIRContext *context) {
    for (Diagnostic &diagnostic : diagnostics)
      context->getDiagEngine().emit(std::move(diagnostic));
  }

  Variant variant;
  func::FuncOp function = nullptr; ///< Null if the model was refused.
  std::vector<Diagnostic> diagnostics = {};
};

/// Walks the tree of rank choices. An import finds its choices as it goes, and each of them leads
/// to another import, which agrees up to that choice and then takes it.
///
/// A model is often valid for only one outcome: a convolution accepts only one rank. A run that has
/// the other outcome fails at that node in any runtime, so a refused import is just passed over.
class RankSearch {
public:
  RankSearch(ModuleOp module, LoadedModel &model, const ImportOptions &options, bool isGeneral)
      : module(module), model(model), options(options), root(model.onlyVariant) {
    root.isGeneral = isGeneral;
    root.hasFallback = !isGeneral && options.variants;
    root.isOnly &= !options.variants;
    pending.front().taken = root.taken;
  }

  void noteValid() { root.isValidElsewhere = true; }

  /// Returns the next variant that the model is valid for, from the fewest choices taken.
  std::optional<Attempt> next() {
    // A model that is invalid for another reason is so for each of exponentially many variants.
    constexpr int mostFruitlessAttempts = 8;
    size_t deepest = 0;
    for (int fruitless = 0; !pending.empty() && fruitless < mostFruitlessAttempts;) {
      Branch branch = std::move(pending.front());
      pending.pop_front();
      Attempt attempt = import(branch.taken);
      ArrayRef<RankChoice> choices = attempt.variant.choices;
      for (size_t depth = branch.depth; depth < choices.size(); ++depth) {
        Branch child = {branch.taken, depth + 1, choices[depth]};
        child.taken.insert(choices[depth].name);
        // The last choice before a refusal is its likeliest cause, so that one is tried next.
        pending.insert(attempt.function ? pending.end() : pending.begin(), std::move(child));
      }
      if (attempt.function)
        return attempt;
      fruitless += choices.size() <= deepest;
      deepest = std::max(deepest, choices.size());
      if (!firstRefusal)
        firstRefusal = std::move(attempt);
    }
    return std::nullopt;
  }

  /// The choices that lead to variants which have not been tried.
  SmallVector<RankChoice> listUntried() const {
    return llvm::map_to_vector(pending, [](const Branch &branch) { return *branch.choice; });
  }

  std::optional<Attempt> firstRefusal;

private:
  struct Branch {
    std::set<std::string> taken;
    /// How many choices are decided. The last of them is `choice`.
    size_t depth = 0;
    std::optional<RankChoice> choice;
  };

  Attempt import(const std::set<std::string> &taken) {
    Attempt attempt = {root};
    attempt.variant.taken = taken;
    mlir::ScopedDiagnosticHandler holdBack(module.getContext(), [&](Diagnostic &diagnostic) {
      attempt.diagnostics.push_back(std::move(diagnostic));
    });
    try {
      attempt.function = importGraph(module, mainName, model, options, attempt.variant).function;
    } catch (const AlreadyReported &) {
      return attempt;
    } catch (const Refusal &refusal) {
      emitRefusal(module.getLoc(), refusal);
    }
    return attempt;
  }

  ModuleOp module;
  LoadedModel &model;
  const ImportOptions &options;
  Variant root;
  std::deque<Branch> pending = {Branch()};
};

/// Whether `general` serves any run that `usual` does not.
bool addsRuns(const Variant &general, const Variant &usual) {
  return usual.hasAssumptions || general.separatesNamesakes || general.taken != usual.taken;
}

} // namespace

void importVariants(ModuleOp module, LoadedModel &model, const ImportOptions &options) {
  RankSearch usual(module, model, options, /*isGeneral=*/false),
      general(module, model, options, /*isGeneral=*/true);
  std::optional<Attempt> main = usual.next();
  // The usual sizes may contradict the graph, as when it needs two axes of one name to differ.
  if (!main && options.variants)
    main = general.next();
  // Only an import shows what the states' sizes are, and the next one can build on that.
  if (main && !model.states.empty() &&
      refineSignature(model.signature, model.states,
                      findStateShapes(main->function, model.signature, model.states))) {
    main->function.erase();
    return importVariants(module, model, options);
  }
  (main ? *main : *usual.firstRefusal).emitDiagnostics(module.getContext());
  if (!main)
    throw AlreadyReported();
  const Variant &first = main->variant;
  bool isSettled = !options.ranks.empty();
  for (const std::string &name : options.ranks)
    if (name != "none" &&
        llvm::none_of(first.choices, [&](const RankChoice &choice) { return choice.name == name; }))
      emitWarning(module.getLoc())
          << DiagnosticCode::OptionHasNoEffect << OptionSetting(OptionId::ranks, name)
          << " has no effect, since no rank depends on such a condition";
  if (!options.variants)
    return warnAboutRanks(isSettled ? SmallVector<RankChoice>() : usual.listUntried());
  if (!first.hasAssumptions && first.choices.empty() && model.signature.namesakes.empty())
    return;

  general.noteValid();
  size_t count = 1;
  for (bool isFirst = true; count < mostVariants && (!isSettled || (isFirst && !first.isGeneral));
       isFirst = false) {
    std::optional<Attempt> attempt = general.next();
    if (!attempt)
      break;
    if (!addsRuns(attempt->variant, first)) {
      attempt->function.erase();
      continue;
    }
    attempt->function.setName("variant" + std::to_string(count++));
    attempt->function->setAttr(variantAttrName, mlir::UnitAttr::get(module.getContext()));
  }
  unifyResults(llvm::to_vector(module.getOps<func::FuncOp>()), model.proto.graph());
  // Settling any of the choices leaves more variants for the others.
  SmallVector<RankChoice> unserved = isSettled ? SmallVector<RankChoice>() : general.listUntried();
  llvm::copy_if(first.choices, std::back_inserter(unserved),
                [isShort = !unserved.empty()](const RankChoice &choice) {
                  return isShort || choice.mayChange;
                });
  warnAboutRanks(unserved);
  if (count == 1 && first.choices.empty() && general.firstRefusal)
    emitRemark(module.getLoc()) << "the module serves only the usual sizes, since for others "
                                << toMessage(general.firstRefusal->diagnostics.back()).text;
}

void warnAboutRanks(ArrayRef<RankChoice> choices) {
  if (choices.empty())
    return;
  std::map<OptionId, std::set<std::string>> fixes;
  for (const RankChoice &choice : choices)
    fixes[choice.fix.option].insert(choice.fix.values.begin(), choice.fix.values.end());
  InFlightDiagnostic warning = emitWarning(choices.front().location);
  warning << DiagnosticCode::RankAssumed
          << "the rank of its result depends on the run, and the module does not serve every case";
  for (StringRef lead = "; settle it with "; const auto &[option, names] : fixes)
    warning << std::exchange(lead, " and ")
            << FixIt(option, std::vector(names.begin(), names.end()));
}

} // namespace dropforge
