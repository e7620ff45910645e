add_compiler_part(DropforgeOnnx
  OpRegistry.cpp Training/ExporterNotes.cpp Shapes/DimLimits.cpp File/InlineFunctions.cpp GraphImporter.cpp Import.cpp
  Training/ExportOnnx.cpp Ops/Shared/LoopBuilder.cpp Training/MaskDropout.cpp File/ModelFile.cpp Node.cpp Ops/Shared/BroadcastMatMul.cpp Ops/Shared/Interpolation.cpp
  Ops/Shared/StackedSequence.cpp Shapes/ShapeArithmetic.cpp Shapes/ShapeFacts.cpp File/Signature.cpp File/TensorReader.cpp File/NormalizeGraph.cpp
  Training/UseTracer.cpp Training/ChooseParameters.cpp Ops/Shared/SlidingWindow.cpp
  Ops/Activations.cpp Ops/Attention.cpp Ops/Casts.cpp Ops/ControlFlow.cpp Ops/Convolution.cpp
  Ops/Detection.cpp Ops/Einsum.cpp Ops/Elementwise.cpp Ops/Indexing.cpp Ops/Losses.cpp Ops/Normalization.cpp
  Ops/Pooling.cpp Ops/LinearAlgebra.cpp Ops/Quantized.cpp Ops/Random.cpp Ops/Recurrent.cpp Ops/Reductions.cpp
  Ops/Resize.cpp Ops/GridSampling.cpp Ops/Scatter.cpp Ops/Selection.cpp Ops/Sequences.cpp Ops/Shapes.cpp
  Ops/Signal.cpp Ops/Withdrawn.cpp
  LINKS DropforgeOnnxLibrary)
target_precompile_headers(DropforgeOnnx PRIVATE Precompiled.h)
