// RUN: env TMPDIR=%t.missing not dropforge-compile %s -o %t.so 2>&1 | FileCheck %s --check-prefix=TEMPORARY
// TEMPORARY: cannot create a temporary folder: No such file or directory

// RUN: not %{lib}/dropforge/dropforge-link 2>&1 | FileCheck %s --check-prefix=BY-HAND
// BY-HAND: this program is only for Dropforge's compiler to run

// A copy of the compiler's library finds no linker beside it, and then one that fails.
// RUN: rm -rf %t.lib && mkdir -p %t.lib/dropforge && cp %{lib}/libdropforge-compiler.so* %t.lib
// RUN: env LD_LIBRARY_PATH=%t.lib not dropforge-compile %s -o %t.so 2>&1 | FileCheck %s --check-prefix=MISSING
// MISSING: the installation is incomplete: {{.*}}dropforge-link is missing
// RUN: printf '#!/bin/sh\necho out of order; exit 1\n' > %t.lib/dropforge/dropforge-link
// RUN: chmod +x %t.lib/dropforge/dropforge-link
// RUN: env LD_LIBRARY_PATH=%t.lib not dropforge-compile %s -o %t.so 2>&1 | FileCheck %s --check-prefix=FAILED
// FAILED: linking failed: out of order
// RUN: rm -r %t.lib

module attributes {df.mode = #df.mode<inference>} {
  func.func @main(%x: tensor<8xf32>) -> tensor<8xf32> {
    %y = df.unary neg %x : tensor<8xf32>
    return %y : tensor<8xf32>
  }
}
