#include "lib/Onnx/File/DeclaredShapes.h"

#include "llvm/ADT/STLExtras.h"
#include "llvm/Support/FormatVariadic.h"
#include "llvm/Support/JSON.h"

namespace dropforge {

std::string writeDeclaredShapes(const onnx::GraphProto &graph) {
  auto toJson = [](const onnx::TensorShapeProto::Dimension &dim) -> llvm::json::Value {
    if (dim.has_dim_value() && dim.dim_value() >= 0)
      return dim.dim_value();
    if (dim.dim_param().empty() || !llvm::json::isUTF8(dim.dim_param()))
      return nullptr;
    return dim.dim_param();
  };
  llvm::json::Object shapes;
  for (const auto &value :
       llvm::concat<const onnx::ValueInfoProto>(graph.input(), graph.output())) {
    llvm::json::Array shape(llvm::map_range(value.type().tensor_type().shape().dim(), toJson));
    bool isStatic = llvm::all_of(shape, [](auto &size) { return size.getAsInteger().has_value(); });
    if (!isStatic && llvm::json::isUTF8(value.name()))
      shapes.try_emplace(value.name(), std::move(shape));
  }
  return shapes.empty() ? "" : llvm::formatv("{0}", llvm::json::Value(std::move(shapes))).str();
}

} // namespace dropforge
