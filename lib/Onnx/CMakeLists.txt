add_compiler_part(DropforgeOnnx
  Converters.cpp ExporterNotes.cpp FormulaLimits.cpp Functions.cpp GraphImporter.cpp Import.cpp
  InferenceModel.cpp Loops.cpp MaskDropout.cpp ModelFile.cpp Node.cpp Products.cpp Sampling.cpp
  Sequences.cpp ShapeArithmetic.cpp ShapeFacts.cpp Signature.cpp TensorReader.cpp Tidy.cpp
  UseTracer.cpp Variables.cpp Windows.cpp
  ActivationOps.cpp AttentionOps.cpp CastOps.cpp ControlFlowOps.cpp ConvolutionOps.cpp
  DetectionOps.cpp EinsumOps.cpp ElementwiseOps.cpp IndexingOps.cpp LossOps.cpp NormalizationOps.cpp
  PoolOps.cpp ProductOps.cpp QuantizedOps.cpp RandomOps.cpp RecurrentOps.cpp ReduceOps.cpp
  ResizeOps.cpp SamplingOps.cpp ScatterOps.cpp SelectionOps.cpp SequenceOps.cpp ShapeOps.cpp
  SignalOps.cpp WithdrawnOps.cpp
  LINKS DropforgeOnnxLibrary)
target_precompile_headers(DropforgeOnnx PRIVATE Precompiled.h)
