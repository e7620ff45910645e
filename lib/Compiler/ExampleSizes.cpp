#include "lib/Compiler/ExampleSizes.h"

namespace dropforge {

ExampleSizes::ExampleSizes(func::FuncOp function) {
  constexpr int64_t exampleBatch = 8, exampleLength = 128;
  for (Type type : llvm::make_filter_range(function.getArgumentTypes(), isGraphTensor))
    for (auto [axis, size] : llvm::enumerate(getShape(type)))
      if (size.getAsAtom() && size.getAsAtom()->kind == Atom::Symbol)
        sizes.try_emplace(size, axis == 0 ? exampleBatch : exampleLength);
}

std::optional<int64_t> ExampleSizes::evaluate(const Dim &size) const {
  auto lookUp = [&](const Dim &atom) -> std::optional<Dim> {
    auto found = sizes.find(atom);
    return found == sizes.end() ? std::nullopt : std::optional(found->second);
  };
  return size.substitute(lookUp).getStatic();
}

std::string ExampleSizes::describe() const {
  auto items = llvm::map_to_vector(sizes, [](const auto &entry) {
    return formatv("{0} = {1}", printable(entry.first.str()), entry.second).str();
  });
  return items.empty()
             ? ""
             : " if " + llvm::join(items, ", ") + "; fix those sizes to see it for others";
}

} // namespace dropforge
