# Joins the parts that mlir-tblgen wrote into the reference pages. It runs in build/docs.

foreach(part dialect graph training codegen)
  file(READ parts/${part}.md ${part})
  string(REGEX REPLACE "<!--[^\n]*-->\n+|\\[TOC\\]\n+" "" ${part} "${${part}}")
  string(REPLACE "### `-df-" "### `--df-" ${part} "${${part}}")
endforeach()
set(notice "<!-- Generated from include/dropforge by scripts/lint --fix. -->\n\n")

file(WRITE dialect.md "${notice}${dialect}")
file(WRITE passes.md "${notice}# Passes

`dropforge-opt` runs each alone. [The architecture](architecture.md#passes) gives their order.

## Graph passes

${graph}
## Training

${training}
## Code generation

${codegen}")
