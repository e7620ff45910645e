add_compiler_part(DropforgeIR
  Ops/ControlOps.cpp Dialect.cpp Dim/Dim.cpp Dim/DimReasoning.cpp Eval/ElementCodec.cpp Eval/Evaluate.cpp
  GraphBuilder.cpp Eval/HostTensor.cpp Labels.cpp Model.cpp Ops/Ops.cpp Ops/RandomOps.cpp Dim/Symbols.cpp Ops/Syntax.cpp
  Target.cpp Types.cpp Ops/Verifiers.cpp
  PRECOMPILED DropforgePrecompiled)
