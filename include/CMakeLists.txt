# generate(input output generator flags...): the declarations and the definitions that mlir-tblgen
# makes of dropforge/input.td, as dropforge/output.h.inc and dropforge/output.cpp.inc.
macro(generate input output generator)
  dropforge_tablegen(dropforge/${input}.td dropforge/${output}.h.inc -gen-${generator}-decls ${ARGN})
  dropforge_tablegen(dropforge/${input}.td dropforge/${output}.cpp.inc -gen-${generator}-defs ${ARGN})
endmacro()

generate(IR/Dialect IR/Dialect dialect -dialect=df)
generate(IR/Dialect IR/Types typedef -typedefs-dialect=df)
generate(IR/Attributes IR/Attributes attrdef -attrdefs-dialect=df)
generate(IR/Attributes IR/Enums enum)
generate(IR/Interfaces IR/Interfaces op-interface)
generate(IR/Ops/LibraryCall IR/Ops/LibraryCallInterface op-interface)
generate(Passes/Differentiable Passes/Differentiable op-interface)

# Each file in IR/Ops is a family of ops, or the enums of one. Ops.h and Ops.td list all families.
file(GLOB definitions CONFIGURE_DEPENDS dropforge/IR/Ops/*.td)
foreach(definition ${definitions})
  cmake_path(GET definition STEM name)
  if(name MATCHES Enums$)
    generate(IR/Ops/${name} IR/Ops/${name} enum)
    file(CONFIGURE OUTPUT dropforge/IR/Ops/${name}.h CONTENT
      "#pragma once\n#include \"dropforge/IR/Dialect.h\"\n#include \"dropforge/IR/Ops/${name}.h.inc\"\n")
  else()
    generate(IR/Ops/${name} IR/Ops/${name} op)
    string(APPEND all_headers "#include \"dropforge/IR/Ops/${name}.h\"\n")
    string(APPEND all_definitions "include \"dropforge/IR/Ops/${name}.td\"\n")
  endif()
endforeach()
file(CONFIGURE OUTPUT dropforge/IR/Ops.h CONTENT "// Every op of the df dialect.\n\n${all_headers}")
file(CONFIGURE OUTPUT dropforge/IR/Ops.td CONTENT "// Every op of the df dialect.\n\n${all_definitions}")

# generate_passes(input group): the declarations of the passes in dropforge/input.td. Their statistics
# become those of IR/PassStatistics.h, which says why MLIR's own cannot be used.
macro(generate_passes input group)
  dropforge_tablegen(dropforge/${input}.td dropforge/${input}.mlir.inc -gen-pass-decls -name ${group})
  set(stem ${CMAKE_CURRENT_BINARY_DIR}/dropforge/${input})
  add_custom_command(OUTPUT ${stem}.h.inc DEPENDS ${stem}.mlir.inc VERBATIM
    COMMAND sed s/::mlir::Pass::Statistic/::dropforge::PassStatistic/ ${stem}.mlir.inc > ${stem}.h.inc)
  list(APPEND tablegen_outputs ${stem}.h.inc)
endmacro()

generate_passes(Passes/Passes Graph)
generate_passes(Passes/Training Training)
generate_passes(Codegen/Passes Codegen)
add_custom_target(DropforgeTableGen DEPENDS ${tablegen_outputs})
