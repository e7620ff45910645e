// What every file of converters includes. Each file in this folder has the converters of one family
// of ops, and ends with a function that registers them, which `OpRegistry::get` calls.

#ifndef DROPFORGE_LIB_ONNX_OPS_CONVERTERS_H
#define DROPFORGE_LIB_ONNX_OPS_CONVERTERS_H

#include "lib/Onnx/Node.h"
#include "lib/Onnx/OpRegistry.h"

namespace dropforge {

void registerActivationOps(OpRegistry &registry);
void registerAttentionOps(OpRegistry &registry);
void registerBatchNormOps(OpRegistry &registry);
void registerBlockQuantizedOps(OpRegistry &registry);
void registerCastOps(OpRegistry &registry);
void registerConvolutionOps(OpRegistry &registry);
void registerEinsumOps(OpRegistry &registry);
void registerElementwiseOps(OpRegistry &registry);
void registerForerunnerOps(OpRegistry &registry);
void registerFusedActivationOps(OpRegistry &registry);
void registerFusedNormOps(OpRegistry &registry);
void registerFusedProductOps(OpRegistry &registry);
void registerGeneratorOps(OpRegistry &registry);
void registerGridSamplingOps(OpRegistry &registry);
void registerGroupQueryAttentionOps(OpRegistry &registry);
void registerIfOps(OpRegistry &registry);
void registerIndexingOps(OpRegistry &registry);
void registerIntegerProductOps(OpRegistry &registry);
void registerLinearAlgebraOps(OpRegistry &registry);
void registerLoopOps(OpRegistry &registry);
void registerLossOps(OpRegistry &registry);
void registerMultiHeadAttentionOps(OpRegistry &registry);
void registerNonMaxSuppressionOps(OpRegistry &registry);
void registerNormalizationOps(OpRegistry &registry);
void registerPoolingOps(OpRegistry &registry);
void registerQLinearOps(OpRegistry &registry);
void registerQuantizeOps(OpRegistry &registry);
void registerQuantizedLstmOps(OpRegistry &registry);
void registerRandomOps(OpRegistry &registry);
void registerRecurrentOps(OpRegistry &registry);
void registerReductionOps(OpRegistry &registry);
void registerRegionPoolingOps(OpRegistry &registry);
void registerReshapingOps(OpRegistry &registry);
void registerResizeOps(OpRegistry &registry);
void registerScanOps(OpRegistry &registry);
void registerScatterOps(OpRegistry &registry);
void registerSelectionOps(OpRegistry &registry);
void registerSequenceOps(OpRegistry &registry);
void registerSignalOps(OpRegistry &registry);
void registerSlicingOps(OpRegistry &registry);
void registerSplittingOps(OpRegistry &registry);
void registerWithdrawnOps(OpRegistry &registry);

} // namespace dropforge

#endif
