// The sizes for which the report gives figures, where a model's own are symbolic.

#ifndef DROPFORGE_LIB_COMPILER_EXAMPLESIZES_H
#define DROPFORGE_LIB_COMPILER_EXAMPLESIZES_H

#include "dropforge/IR/Conventions.h"

#include <map>

namespace dropforge {

class ExampleSizes {
public:
  /// Takes a batch of 8, and 128 for the other symbolic axes of the function's arguments.
  explicit ExampleSizes(func::FuncOp function);

  /// The value of `size`, unless it depends on the data.
  std::optional<int64_t> evaluate(const Dim &size) const;
  /// Text such as " if batch = 8; fix those sizes to see it for others". Empty if none is symbolic.
  std::string describe() const;

private:
  std::map<Dim, int64_t> sizes;
};

} // namespace dropforge

#endif
