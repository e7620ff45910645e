add_compiler_part(DropforgeIR
  ControlVerifiers.cpp Dialect.cpp Dim.cpp DimReasoning.cpp ElementCodec.cpp Evaluate.cpp
  GraphBuilder.cpp HostTensor.cpp Labels.cpp Model.cpp Ops.cpp RandomOps.cpp Symbols.cpp Syntax.cpp
  Target.cpp Types.cpp Verifiers.cpp
  PRECOMPILED DropforgePrecompiled)
