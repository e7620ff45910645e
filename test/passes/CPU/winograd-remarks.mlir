// RUN: dropforge-opt %s --df-winograd --verify-diagnostics -o /dev/null

!x = tensor<1x28x28x128xf32>
!w = tensor<3x3x128x128xf32>

module attributes {df.remarks} {
  // The direct method takes 9 * 128 * 128 * 784 multiply-adds, or 115.6 million. The 49 large tiles
  // take 36 * 128 * 128 * 49 in their GEMMs and 2 * 49 * 36 * 256 * 8 in transforms, or 36.1 million.
  func.func @pays(%x: !x) {
    %w = df.constant dense<1.0> : !w
    // expected-remark @below {{the 3x3 convolution from 128 to 128 channels uses Winograd with 4x4 tiles: for a batch of 1 with 28x28 outputs, its time relative to the direct method is estimated at 55.6% with 2x2 tiles and 31.2% with 4x4 tiles, and the limit is 80%}}
    %y = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1 : (!x, !w) -> !x
    return
  }

  func.func @too_few_channels(%x: tensor<1x56x56x3xf32>, %w: tensor<3x3x3x64xf32>) {
    // expected-remark @below {{from 3 to 64 channels does not use Winograd: for a batch of 1 with 56x56 outputs, its time relative to the direct method is estimated at 293.6% with 2x2 tiles and 166.8% with 4x4 tiles}}
    %y = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1 : (tensor<1x56x56x3xf32>, tensor<3x3x3x64xf32>) -> tensor<1x56x56x64xf32>
    return
  }

  func.func @symbolic_batch(%x: tensor<?x8x8x128xf32, #df.dims<n, 8, 8, 128>>) {
    // expected-remark @below {{the weight gradient of the 3x3 convolution from 128 to 128 channels uses Winograd with 4x4 tiles: for an assumed batch of 16 with 8x8 outputs}}
    %dw = df.filter_gradient %x, %x <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
        : (tensor<?x8x8x128xf32, #df.dims<n, 8, 8, 128>>, tensor<?x8x8x128xf32, #df.dims<n, 8, 8, 128>>)
        -> tensor<1x3x3x128x128xf32>
    return
  }

  func.func @does_not_apply(%x: !x, %w: !w, %point: tensor<1x1x64x128xf32>,
                            %line: tensor<1x9x8xf32>, %taps: tensor<3x8x8xf32>,
                            %halves: tensor<1x9x9x8xf16>, %half: tensor<3x3x8x8xf16>) {
    // expected-remark @below {{the 3x3 convolution of stride 2x2 from 128 to 128 channels does not use Winograd: that needs a stride and a dilation of 1}}
    %0 = df.conv %x, %w <size [3, 3] stride [2, 2] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
        : (!x, !w) -> tensor<1x14x14x128xf32>
    // expected-remark @below {{the 1x1 convolution from 128 to 128 channels in 2 groups does not use Winograd: that needs a square filter of 2x2 to 5x5}}
    %1 = df.conv %x, %point <size [1, 1] stride [1, 1] dilation [1, 1] low [0, 0] high [0, 0]> groups 2
        : (!x, tensor<1x1x64x128xf32>) -> !x
    // expected-remark @below {{that needs two spatial axes}}
    %2 = df.conv %line, %taps <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
        : (tensor<1x9x8xf32>, tensor<3x8x8xf32>) -> tensor<1x9x8xf32>
    // expected-remark @below {{half precision is too coarse for its transforms}}
    %3 = df.conv %halves, %half <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1 : (tensor<1x9x9x8xf16>, tensor<3x3x8x8xf16>) -> tensor<1x9x9x8xf16>
    // expected-remark @below {{it is quantised, and its integer sums must be exact}}
    %4 = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1 exact : (!x, !w) -> !x
    return
  }

  func.func @narrow(%x: !x, %codes: tensor<1x28x28x128xui8>, %w: tensor<3x3x128x128xi8>) {
    // expected-remark @below {{it is quantised, and its integer sums must be exact}}
    %0 = df.conv %codes, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
        : (tensor<1x28x28x128xui8>, tensor<3x3x128x128xi8>) -> tensor<1x28x28x128xi32>
    // expected-remark @below {{uses Winograd with 4x4 tiles}}
    %1 = df.conv %x, %w <size [3, 3] stride [1, 1] dilation [1, 1] low [1, 1] high [1, 1]> groups 1
        : (!x, tensor<3x3x128x128xi8>) -> !x
    return
  }
}
