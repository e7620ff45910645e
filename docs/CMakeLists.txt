# The reference pages come from ODS. scripts/lint checks that the copies in this folder are current.
set(definitions ../include/dropforge)
dropforge_tablegen(${PROJECT_BINARY_DIR}/include/dropforge/IR/Ops.td parts/dialect.md -gen-dialect-doc -dialect=df)
dropforge_tablegen(${definitions}/Passes/Passes.td parts/graph.md -gen-pass-doc)
dropforge_tablegen(${definitions}/Passes/Training.td parts/training.md -gen-pass-doc)
dropforge_tablegen(${definitions}/Codegen/Passes.td parts/codegen.md -gen-pass-doc)

add_custom_command(OUTPUT dialect.md passes.md
  COMMAND ${CMAKE_COMMAND} -P ${PROJECT_SOURCE_DIR}/cmake/AssembleReference.cmake
  DEPENDS ${tablegen_outputs} ${PROJECT_SOURCE_DIR}/cmake/AssembleReference.cmake)
add_custom_command(OUTPUT options.md _options.py
  COMMAND write-options docs > options.md
  COMMAND write-options python > _options.py
  DEPENDS write-options)
add_custom_target(DropforgeReference ALL DEPENDS dialect.md options.md passes.md)
