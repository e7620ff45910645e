// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @symbol() {
  // expected-error @below {{binds exactly one data-dependent symbol}}
  df.bind batch = 3
  return
}

// -----

func.func @element(%x: tensor<2xi64>) {
  // expected-error @below {{cannot read integer 2 of}}
  df.bind size(n) = %x[2] : tensor<2xi64>
  return
}

// -----

func.func @f() {
  // expected-error @below {{compares exactly two values}}
  "df.require"() {predicate = 0 : i32, sides = #df.dims<n>, message = ""} : () -> ()
  return
}
