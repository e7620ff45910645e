// Rewrites a fused group in terms of size parameters, so that groups which differ only in the names
// of their sizes can share a kernel. The variants of a model are such groups, and so are layers
// whose caches each have a length of their own.

#ifndef DROPFORGE_CODEGEN_SIZEPARAMETERS_H
#define DROPFORGE_CODEGEN_SIZEPARAMETERS_H

#include "dropforge/IR/Conventions.h"

namespace dropforge {

class SizeParameters {
public:
  explicit SizeParameters(ModuleOp module);

  /// The data-dependent symbol that stands for a kernel's size at `position`.
  Dim getSymbol(size_t position) const;
  /// Replaces the sizes in `group` and its body by parameters, and returns what each stands for.
  Shape abstract(Operation *group) const;

private:
  /// Starts the name of each parameter, and of no other symbol of the module.
  std::string prefix = "parameter";
};

} // namespace dropforge

#endif
