// RUN: dropforge-opt %s --split-input-file --verify-diagnostics

func.func @f(%a: tensor<8x3xf32>, %b: tensor<3x5xf32>) {
  // expected-error @+1 {{needs the sizes [batches, M, N, K], but has [8, 5, 3]}}
  %y = df.cublaslt_matmul %a, %b sizes [8, 5, 3]
      : (tensor<8x3xf32>, tensor<3x5xf32>) -> tensor<8x5xf32>
  return
}

// -----

func.func @f(%a: tensor<8x3xf32>, %b: tensor<3x5xf32>) {
  // expected-error @+1 {{rhs must have 18 elements, but has 15}}
  %y = df.cublaslt_matmul %a, %b sizes [1, 8, 6, 3]
      : (tensor<8x3xf32>, tensor<3x5xf32>) -> tensor<8x6xf32>
  return
}

// -----

func.func @f(%a: tensor<8x3xf32>, %b: tensor<3x5xf32>, %c: tensor<8xf32>) {
  // expected-error @+1 {{bias must have 5 elements, but has 8}}
  %y = df.cublaslt_matmul %a, %b bias %c sizes [1, 8, 5, 3]
      : (tensor<8x3xf32>, tensor<3x5xf32>, tensor<8xf32>) -> tensor<8x5xf32>
  return
}

// -----

func.func @f(%a: tensor<8x0xf32>, %b: tensor<0x5xf32>) {
  // expected-error @+1 {{can have an epilogue only with one batch and a positive K, but has [1, 8, 5, 0]}}
  %y = df.cublaslt_matmul %a, %b sizes [1, 8, 5, 0] {gelu_tanh}
      : (tensor<8x0xf32>, tensor<0x5xf32>) -> tensor<8x5xf32>
  return
}

// -----

func.func @f(%a: tensor<8x3xf64>, %b: tensor<3x5xf64>) {
  // expected-error @+1 {{can use tf32 only on f32, but its elements are 'f64'}}
  %y = df.cublaslt_matmul %a, %b sizes [1, 8, 5, 3] {tf32}
      : (tensor<8x3xf64>, tensor<3x5xf64>) -> tensor<8x5xf64>
  return
}

// -----

func.func @f(%a: tensor<1x2x2x2x2x1xf32>, %b: tensor<1x2x2x2x2x1xf32>) {
  // expected-error @+1 {{convolves up to 3 spatial axes, but has 4}}
  %y = df.cudnn_conv %a, %b <size [2, 2, 2, 2] stride [1, 1, 1, 1] dilation [1, 1, 1, 1]
      low [0, 0, 0, 0] high [0, 0, 0, 0]> groups 1
      : (tensor<1x2x2x2x2x1xf32>, tensor<1x2x2x2x2x1xf32>) -> tensor<1x1x1x1x1x1xf32>
  return
}

// -----

func.func @f(%a: tensor<2x9x4xf32>, %b: tensor<3x4x6xf32>) {
  // expected-error @+1 {{[6, 3, 4]}}
  %y = df.cudnn_conv %a, %b <size [3] stride [1] dilation [1] low [0] high [0]> groups 1
      : (tensor<2x9x4xf32>, tensor<3x4x6xf32>) -> tensor<2x7x6xf32>
  return
}

// -----

func.func @f(%a: tensor<8xbf16>) {
  // expected-error @+1 {{has no form for bf16 in cuDNN}}
  %y:2 = df.cudnn_dropout %a ratio 0.5 : (tensor<8xbf16>) -> (tensor<8xbf16>, tensor<1xi32>)
  return
}

// -----

func.func @f(%a: tensor<33xf32>) {
  // expected-error @+1 {{must have the type '(tensor<33xf32>) -> (tensor<33xf32>, tensor<2xi32>)'}}
  %y:2 = df.cudnn_dropout %a ratio 0.5
      : (tensor<33xf32>) -> (tensor<33xf32>, tensor<1xi32>)
  return
}

// -----

func.func @f(%a: tensor<8xf32>, %b: tensor<1xi32>) {
  // expected-error @+1 {{needs a ratio above 0 and below 1, but has 1.0}}
  %y = df.cudnn_dropout_gradient %a, %b ratio 1.0
      : (tensor<8xf32>, tensor<1xi32>) -> tensor<8xf32>
  return
}

// -----

func.func @f(%a: tensor<9x4x3xf32>, %b: tensor<1x4x8xf32>, %c: tensor<1x8x3xf32>,
             %d: tensor<1x8x8xf32>) {
  // expected-error @+1 {{needs three weights for each layer, but has 2}}
  %y:2 = df.cudnn_rnn tanh %a from(%b) layers(%c, %d) site 0
      : (tensor<9x4x3xf32>, tensor<1x4x8xf32>, tensor<1x8x3xf32>, tensor<1x8x8xf32>)
      -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  return
}

// -----

func.func @f(%a: tensor<9x4x3xf32>, %b: tensor<1x4x8xf32>, %c: tensor<1x8x3xf32>,
             %d: tensor<3x8x8xf32>, %e: tensor<1x16xf32>) {
  // expected-error @+1 {{needs an input and a recurrence of 3 axes, and one or two directions}}
  %y:2 = df.cudnn_rnn tanh %a from(%b) layers(%c, %d, %e) site 0
      : (tensor<9x4x3xf32>, tensor<1x4x8xf32>, tensor<1x8x3xf32>, tensor<3x8x8xf32>, tensor<1x16xf32>)
      -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  return
}

// -----

func.func @f(%a: tensor<9x4x3xf32>, %b: tensor<1x4x8xf32>, %c: tensor<1x8x3xf32>,
             %d: tensor<1x8x8xf32>, %e: tensor<1x16xf32>) {
  // expected-error @+1 {{tensor<1x24x3xf32>, tensor<1x24x8xf32>, tensor<1x48xf32>) ->}}
  %y:2 = df.cudnn_rnn gru %a from(%b) layers(%c, %d, %e) site 0
      : (tensor<9x4x3xf32>, tensor<1x4x8xf32>, tensor<1x8x3xf32>, tensor<1x8x8xf32>, tensor<1x16xf32>)
      -> (tensor<9x4x8xf32>, tensor<1x4x8xf32>)
  return
}

// -----

func.func @f(%a: tensor<8x0xf32>, %c: tensor<8x8xf32>) {
  // expected-error @+1 {{can have a residual only with a positive K, but has 0}}
  %y = df.cublaslt_matmul %a, %a residual %c sizes [1, 8, 8, 0]
      : (tensor<8x0xf32>, tensor<8x0xf32>, tensor<8x8xf32>) -> tensor<8x8xf32>
  return
}

// -----

func.func @f(%a: tensor<2x9x4xf64>, %b: tensor<6x3x4xf64>) {
  // expected-error @+1 {{can have an epilogue only with its channels last, and not in f64}}
  %y = df.cudnn_conv %a, %b <size [3] stride [1] dilation [1] low [0] high [0]> groups 1 {relu}
      : (tensor<2x9x4xf64>, tensor<6x3x4xf64>) -> tensor<2x7x6xf64>
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf16>) {
  // expected-error @+1 {{needs 7 sizes, but has [1, 4]}}
  %y = df.cudnn_attention %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4] scale 0.5
      : (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>)
      -> tensor<1x4x1x8xf16>
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf16>) {
  // expected-error @+1 {{has no form in cuDNN for a head size of 12}}
  %y = df.cudnn_attention %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 12, 8] scale 0.5
      : (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>)
      -> tensor<1x4x1x8xf16>
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf32>) {
  // expected-error @+1 {{needs one half-precision type for its heads and its bias}}
  %y = df.cudnn_attention %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5
      : (tensor<1x4x1x8xf32>, tensor<1x4x1x8xf32>, tensor<1x4x1x8xf32>)
      -> tensor<1x4x1x8xf16>
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf16>) {
  // expected-error @+1 {{needs a position and 3 strides in a view, but has [0]}}
  %y = df.cudnn_attention %q view [0], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5
      : (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>)
      -> tensor<1x4x1x8xf16>
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf16>, %a: tensor<1x1x4x1xf16>) {
  // expected-error @+1 {{bias must have}}
  %y = df.cudnn_attention %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5 bias %a
      : (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x1x4x1xf16>)
      -> tensor<1x4x1x8xf16>
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf16>) {
  // expected-error @+1 {{needs a seed of two i64 if it has a ratio, and otherwise none}}
  %y = df.cudnn_attention %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5 ratio 0.5
      : (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>)
      -> tensor<1x4x1x8xf16>
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf16>) {
  // expected-error @+1 {{needs statistics of the type 'tensor<1x1x4xf32>'}}
  %y:2 = df.cudnn_attention %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5
      : (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>)
      -> (tensor<1x4x1x8xf16>, tensor<4xf32>)
  return
}

// -----

func.func @f(%q: tensor<1x4x1x8xf16>, %s: tensor<1x1x4xf32>) {
  // expected-error @+1 {{must have the type}}
  %d:3 = df.cudnn_attention_gradient %q view [0, 32, 8, 8], %q view [0, 32, 8, 8], %q view [0, 32, 8, 8]
      sizes [1, 4, 4, 1, 1, 8, 8] scale 0.5 to %q, %s from %q
      : (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>,
         tensor<1x1x4xf32>, tensor<1x4x1x8xf16>)
      -> (tensor<1x4x1x8xf16>, tensor<1x4x1x8xf16>, tensor<32xf16>)
  return
}
