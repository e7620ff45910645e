#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {

onnx::OpSchema declareContribOp(const char *name, StringRef inputs) {
  using Schema = onnx::OpSchema;
  Schema schema;
  schema.SetDomain("com.microsoft").SetName(name).SinceVersion(1);
  int position = 0;
  for (StringRef input : llvm::split(inputs, ' ')) {
    auto option = input.consume_back("?")   ? Schema::Optional
                  : input.consume_back("*") ? Schema::Variadic
                                            : Schema::Single;
    schema.Input(position++, input.str(), "", "T", option);
  }
  schema.Output(0, "Y", "", "T").TypeConstraint("T", Schema::all_tensor_types_ir11(), "");
  return schema;
}

} // namespace dropforge
