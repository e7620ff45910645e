add_compiler_library(DropforgeOnnx
  Converters.cpp GraphImporter.cpp Import.cpp InferenceModel.cpp MaskDropout.cpp ModelFile.cpp
  Node.cpp ShapeArithmetic.cpp ShapeFacts.cpp Signature.cpp TensorReader.cpp Variables.cpp

  ActivationOps.cpp AttentionOps.cpp ElementwiseOps.cpp IndexingOps.cpp LossOps.cpp
  NormalizationOps.cpp ProductOps.cpp RandomOps.cpp RecurrentOps.cpp ReduceOps.cpp ResizeOps.cpp
  ShapeOps.cpp WindowOps.cpp
  LINKS DropforgeIR DropforgeOnnxLibrary DropforgeSupport)
target_precompile_headers(DropforgeOnnx PRIVATE Precompiled.h)
