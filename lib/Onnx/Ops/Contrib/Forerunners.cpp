// The ops that ONNX Runtime had before ONNX did, or has under another name. Each has a schema of
// its own, and the converter of the standard op.

#include "lib/Onnx/Ops/Converters.h"
#include "lib/Onnx/Ops/Shared/ContribSchema.h"

namespace dropforge {

void registerForerunnerOps(OpRegistry &registry) {
  using Attribute = onnx::AttributeProto;
  constexpr int64_t off = 0, on = 1;
  auto add = [&](const onnx::OpSchema &schema, StringRef standardOp) {
    registry.add(schema, registry.getConverter(standardOp));
  };
  auto declareNorm = [](const char *name, StringRef inputs, StringRef outputs) -> onnx::OpSchema {
    return declareDefaultDomainOp(name, inputs, outputs)
        .Attr("axis", "", Attribute::INT, int64_t(-1))
        .Attr("epsilon", "", Attribute::FLOAT, 1e-5F)
        .Attr("stash_type", "", Attribute::INT, int64_t(onnx::TensorProto::FLOAT));
  };
  add(declareNorm("LayerNormalization", "X Scale B?", "Y Mean? InvStdDev?"), "LayerNormalization");
  add(declareNorm("SimplifiedLayerNormalization", "X scale", "Y inv_std_var?"), "RMSNormalization");
  add(declareDefaultDomainOp("DynamicSlice", "data starts ends axes?"), "Slice");
  add(declareDefaultDomainOp("MeanVarianceNormalization", "input")
          .Attr("across_channels", "", Attribute::INT, off)
          .Attr("normalize_variance", "", Attribute::INT, on),
      "MeanVarianceNormalization");
  add(declareDefaultDomainOp("MemcpyFromHost", "X"), "Identity");
  add(declareDefaultDomainOp("MemcpyToHost", "X"), "Identity");
  add(declareDefaultDomainOp("ThresholdedRelu", "X").Attr("alpha", "", Attribute::FLOAT, 1.0F),
      "ThresholdedRelu");

  add(declareContribOp("GatherND", "data indices"), "GatherND");
  add(declareContribOp("GridSample", "X Grid")
          .Attr("align_corners", "", Attribute::INT, off)
          .Attr("mode", "", Attribute::STRING, "bilinear")
          .Attr("padding_mode", "", Attribute::STRING, "zeros"),
      "GridSample");
  add(declareContribOp("Range", "start limit delta?"), "Range");
  add(declareContribOp("Trilu", "X k?").Attr("upper", "", Attribute::INT, on), "Trilu");
}

} // namespace dropforge
