#include "lib/Onnx/OutputTensors.h"

#include "lib/Onnx/Ops/Shared/RaggedAxes.h"

namespace dropforge {
namespace {

SmallVector<Result> toRaggedResults(StringRef name, Value elements, Value shapes) {
  return {Result::named(elements, name.str() + "[elements]"),
          Result::named(shapes, name.str() + "[shapes]")};
}

/// The results of a function that `toResults` made for one output.
struct Group {
  /// Takes the group of the output `name` off the front of `results`.
  Group(StringRef name, ArrayRef<Result> &results) : name(name) {
    auto isAt = [&](size_t position, const Twine &suffix) {
      return position < results.size() && isa<StringAttr>(results[position].attribute.getValue()) &&
             results[position].getName() == (name + suffix).str();
    };
    size_t count = 0;
    while (isAt(count, "[" + Twine(count) + "]"))
      items.push_back(results[count++].value);
    isEmpty = isAt(0, "[]");
    isRagged = isAt(0, "[elements]");
    own.assign(results.take_front(isRagged ? 2 : std::max<size_t>(count, 1)));
    results = results.drop_front(own.size());
  }

  bool hasFormOf(const Group &other) const {
    return llvm::equal(own, other.own, [](auto &x, auto &y) { return x.attribute == y.attribute; });
  }

  bool hasOneRank() const {
    return llvm::all_equal(llvm::map_range(items, [](Value x) { return getRank(x); }));
  }

  /// Replaces the results with those of the ragged form. An empty list takes the `elementType`.
  void convertToRagged(GraphBuilder &graph, Type elementType) {
    if (isRagged)
      return;
    Type i64 = graph.builder.getI64Type();
    auto flatten = [&](Value value) { return graph.reshape(value, getElementCount(value)); };
    if (isEmpty) {
      own = toRaggedResults(name, graph.filled(0, {0}, elementType), graph.filled(0, {0, 0}, i64));
    } else if (items.empty()) {
      Shape shape = getShape(own.front().value);
      auto rank = int64_t(shape.size() - 1);
      Value row = graph.dims(ArrayRef(shape).drop_front(), {1, rank}, i64);
      own = toRaggedResults(name, flatten(own.front().value),
                            graph.broadcast(row, {shape.front(), rank}));
    } else {
      Shape sizes;
      for (Value item : items)
        sizes.append(getShape(item));
      own =
          toRaggedResults(name, graph.concat(llvm::map_to_vector(items, flatten), 0),
                          graph.dims(sizes, {int64_t(items.size()), getRank(items.front())}, i64));
    }
  }

  StringRef name;
  SmallVector<Result> own;
  /// The items, if it is a list.
  SmallVector<Value> items;
  bool isEmpty, isRagged;
};

} // namespace

SmallVector<Result> toResults(GraphBuilder &graph, StringRef name, OnnxValue value) {
  if (value.sizes) {
    value = makeRagged(graph, value, llvm::to_vector(llvm::seq(value.getItemRank())));
    return toRaggedResults(name, value.tensor, value.sizes);
  }
  if (value.tensor)
    return {Result::named(value.tensor, name)};
  if (value.items.empty())
    return {Result::named(graph.filled(0, {0}, graph.builder.getF32Type()), name.str() + "[]")};
  SmallVector<Result> results;
  for (auto [position, item] : llvm::enumerate(value.items))
    results.push_back(Result::named(item, formatv("{0}[{1}]", name, position).str()));
  return results;
}

void unifyResults(ArrayRef<func::FuncOp> variants, const onnx::GraphProto &graph) {
  struct Split {
    func::FuncOp function;
    SmallVector<Group, 0> groups = {};
    /// The results that are no outputs.
    SmallVector<Result> rest = {};
  };
  SmallVector<Split, 0> kept;
  for (func::FuncOp function : variants) {
    Split split = {function};
    SmallVector<Result> all = getResults(function);
    ArrayRef<Result> results = all;
    bool fits = true;
    for (auto [position, output] : llvm::enumerate(graph.output())) {
      const Group &group = split.groups.emplace_back(output.name(), results);
      const Group &first = kept.empty() ? group : kept.front().groups[position];
      fits &= group.hasFormOf(first) ||
              (!output.type().has_optional_type() && group.hasOneRank() && first.hasOneRank());
    }
    split.rest.assign(results);
    if (fits)
      kept.push_back(std::move(split));
    else
      function.erase();
  }

  for (int position : llvm::seq(graph.output_size())) {
    auto groups = llvm::map_to_vector(kept, [&](Split &split) { return &split.groups[position]; });
    if (llvm::all_of(groups, [&](Group *group) { return group->hasFormOf(*groups.front()); }))
      continue;
    const Group *typed = *llvm::find_if(groups, [](Group *group) { return !group->isEmpty; });
    Type elementType = getElementType(typed->own.front().value);
    for (auto [split, group] : llvm::zip(kept, groups)) {
      OpBuilder builder(split.function.front().getTerminator());
      GraphBuilder inVariant(builder, split.function.getLoc());
      group->convertToRagged(inVariant, elementType);
    }
  }
  for (Split &split : kept) {
    SmallVector<Result> results;
    for (const Group &group : split.groups)
      results.append(group.own);
    results.append(split.rest);
    setResults(split.function, results);
  }
}

} // namespace dropforge
