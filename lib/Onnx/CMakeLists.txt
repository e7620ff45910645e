add_compiler_library(DropforgeOnnx
  ElementwiseOps.cpp Import.cpp IndexingOps.cpp LayerOps.cpp MaskDropout.cpp ModelFile.cpp Node.cpp
  RandomOps.cpp ShapeArithmetic.cpp ShapeFacts.cpp ShapeOps.cpp Signature.cpp TensorReader.cpp
  WindowOps.cpp
  LINKS DropforgeIR DropforgeOnnxLibrary)
target_precompile_headers(DropforgeOnnx PRIVATE Precompiled.h)
