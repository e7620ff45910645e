// Which runs one import of a model serves.
//
// Each size in the dialect is one formula, and each tensor has one rank. ONNX is freer: a symbolic
// size of 1 broadcasts, two axes of one name may differ, and a Squeeze removes whichever axes turn
// out to be 1. So a model is imported as several functions, its variants, and a run takes the first
// that passes its shape checks.
//
// The first variant is for the usual sizes. It assumes that sizes which meet are equal, and that a
// sliced axis is not empty, which keeps formulas short and lets more ops fuse. The others are
// general: they assume nothing of the kind, and there is one for each combination of ranks.

#ifndef DROPFORGE_LIB_ONNX_SHAPES_VARIANT_H
#define DROPFORGE_LIB_ONNX_SHAPES_VARIANT_H

#include "dropforge/Diagnostics.h"
#include "dropforge/IR/Conventions.h"

#include <set>

namespace dropforge {

/// A condition that decides a rank, such as whether one axis of a Squeeze's input is 1.
struct RankChoice {
  /// Identifies it across imports, and in the option `ranks`.
  std::string name;
  Location location;
  /// What would decide it at compile time.
  FixIt fix;
  /// Whether it may differ between the iterations of a loop, which no variant allows.
  bool mayChange;
};

struct Variant {
  bool isGeneral = false;
  /// Whether the module can have no other variant, and the options do not settle its ranks.
  bool isOnly = true;
  /// Whether a general variant will serve the runs that fail its assumptions.
  bool hasFallback = false;
  /// Whether another variant has been imported, which shows that the model itself is valid.
  bool isValidElsewhere = false;
  /// The names of the rank choices whose conditions hold. The others' do not.
  std::set<std::string> taken = {};

  // What the import finds.

  /// Whether it has assumed something of a size, other than in a rank choice.
  bool hasAssumptions = false;
  /// Whether two axes of one name may differ in it.
  bool separatesNamesakes = false;
  /// In the order of import.
  std::vector<RankChoice> choices = {};
};

} // namespace dropforge

#endif
