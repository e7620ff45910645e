// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%q: tensor<1x3x4x8xf32>, %k: tensor<5x4x8xf32>) {
  // expected-error @below {{each of the queries, keys and values must have rank 4, but has 3}}
  %y:2 = df.attention %q, %k, %k scale 1.0
      : (tensor<1x3x4x8xf32>, tensor<5x4x8xf32>, tensor<5x4x8xf32>) -> (tensor<1x3x4x8xf32>, tensor<1x3x4x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %k: tensor<1x5x4x0xf32>) {
  // expected-error @below {{needs static, positive head sizes}}
  %y:2 = df.attention %q, %k, %k scale 1.0
      : (tensor<1x3x4x8xf32>, tensor<1x5x4x0xf32>, tensor<1x5x4x0xf32>) -> (tensor<1x3x4x8xf32>, tensor<1x3x4x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %k: tensor<1x5x3x8xf32>) {
  // expected-error @below {{cannot share 3 heads of keys among 4 heads of queries}}
  %y:2 = df.attention %q, %k, %k scale 1.0
      : (tensor<1x3x4x8xf32>, tensor<1x5x3x8xf32>, tensor<1x5x3x8xf32>) -> (tensor<1x3x4x8xf32>, tensor<1x3x4x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %k: tensor<2x5x4x8xf32>) {
  // expected-error @below {{keys must have shape [1, 5, 4, 8], but has [2, 5, 4, 8]}}
  %y:2 = df.attention %q, %k, %k scale 1.0
      : (tensor<1x3x4x8xf32>, tensor<2x5x4x8xf32>, tensor<2x5x4x8xf32>) -> (tensor<1x3x4x8xf32>, tensor<1x3x4x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %k: tensor<1x3x4x8xf32>, %b: tensor<3x3xf32>) {
  // expected-error @below {{bias must have shape [1, 4, 3, 3], but has [3, 3]}}
  %y:2 = df.attention %q, %k, %k scale 1.0 bias %b
      : (tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<3x3xf32>) -> (tensor<1x3x4x8xf32>, tensor<1x3x4x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %k: tensor<1x3x4x8xf32>, %s: tensor<1x1x2x4xi64>) {
  // expected-error @below {{spans must have shape [1, 1, 3, 4], but has [1, 1, 2, 4]}}
  %y:2 = df.attention %q, %k, %k scale 1.0 spans %s
      : (tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<1x1x2x4xi64>) -> (tensor<1x3x4x8xf32>, tensor<1x3x4x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %k: tensor<1x3x4x8xf32>) {
  // expected-error @below {{output must have shape [1, 3, 4, 8], but has [1, 4, 3, 8]}}
  %y:2 = df.attention %q, %k, %k scale 1.0
      : (tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>) -> (tensor<1x4x3x8xf32>, tensor<1x3x4x2xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %s: tensor<1x3x4x2xf32>) {
  // expected-error @below {{deltas must have shape [1, 3, 4], but has [1, 3, 4, 2]}}
  %d:3 = df.attention_gradient %q, %q, %q scale 1.0 from %q, %s, %s
      : (tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>,
         tensor<1x3x4x2xf32>, tensor<1x3x4x2xf32>)
      -> (tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>, tensor<1x3x4x8xf32>)
  return
}

// -----

func.func @f(%b: tensor<1x3x4x8xf32>) {
  // expected-error @below {{result must have shape [1, 3, 4, 4], but has [1, 3, 4, 2]}}
  %s = df.visible_keys %b : (tensor<1x3x4x8xf32>) -> tensor<1x3x4x2xi64>
  return
}

// -----

func.func @f(%q: tensor<1x3x4x8xf32>, %s: tensor<1x3x4x2xf32>) {
  // expected-error @below {{the tensor of parts must have rank 5, but has 4}}
  %y = df.merge_attention %q, %s : (tensor<1x3x4x8xf32>, tensor<1x3x4x2xf32>) -> tensor<1x3x4x8xf32>
  return
}
