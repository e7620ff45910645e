add_compiler_library(DropforgeIR
  Dialect.cpp Dim.cpp DimReasoning.cpp ElementCodec.cpp Evaluate.cpp GraphBuilder.cpp
  HostTensor.cpp Labels.cpp Model.cpp Ops.cpp RandomOps.cpp Syntax.cpp Target.cpp Types.cpp
  Verifiers.cpp
  PRECOMPILED DropforgePrecompiled)
