// The microkernel that each target gets for narrow operands, and what it makes of them.
// DEFINE: %{pack} = --df-pack-operands --df-fold-constants
// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=haswell' %{pack} | FileCheck %s --check-prefixes=CHECK,AVX2
// RUN: dropforge-opt %s --df-set-target='triple=x86_64-linux-gnu cpu=znver4' %{pack} | FileCheck %s --check-prefixes=CHECK,VNNI
// RUN: dropforge-opt %s --df-set-target='triple=aarch64-linux-gnu cpu=generic' %{pack} | FileCheck %s --check-prefixes=CHECK,NEON

// Weights that are not known could overflow 16 bits. NEON takes signed codes, which are 128 less,
// so it adds 128 times each column's sum.
// CHECK-LABEL: func @unknown_weights
// AVX2:          df.pack %arg1 depth 2
// AVX2-NEXT:     df.matmul %arg0, {{.*}} with <i16x2>
// VNNI:          df.pack %arg1 depth 4
// VNNI-NEXT:     df.matmul %arg0, {{.*}} with <u8i8x4>
// NEON:          df.binary xor %arg0
// NEON:          df.reduce sum {{.*}} axes [0]
// NEON:          %[[SUMS:.+]] = df.matmul {{.*}} with <i8x4> : (tensor<2x8xi8>,
// NEON:          df.binary add %[[SUMS]]
func.func @unknown_weights(%x: tensor<2x8xui8>, %w: tensor<8x16xi8>) -> tensor<2x16xi32> {
  %y = df.matmul %x, %w : (tensor<2x8xui8>, tensor<8x16xi8>) -> tensor<2x16xi32>
  return %y : tensor<2x16xi32>
}

// x86 takes unsigned codes. The padding of 0 becomes 128, and each sum loses 128 * 48 * 2 again.
// CHECK-LABEL: func @signed_image
// VNNI:          %[[FLIPPED:.+]] = df.binary xor
// VNNI:          %[[PAD:.+]] = df.constant dense<128> : tensor<ui8>
// VNNI:          %[[SUMS:.+]] = df.conv %[[FLIPPED]], packed %{{.*}} pad %[[PAD]] {{.*}} with <u8i8x4>
// VNNI:          df.constant dense<-12288>
// VNNI:          df.binary add %[[SUMS]]
// NEON:          %[[SUMS:.+]] = df.conv %arg0, packed %{{[^ ]+}} <size {{.*}} with <i8x4>
// NEON-NEXT:     return %[[SUMS]]
func.func @signed_image(%x: tensor<1x9x16xi8>) -> tensor<1x9x16xi32> {
  %w = df.constant dense<2> : tensor<3x16x16xi8>
  %y = df.conv %x, %w <size [3] stride [1] dilation [1] low [1] high [1]> groups 1
      : (tensor<1x9x16xi8>, tensor<3x16x16xi8>) -> tensor<1x9x16xi32>
  return %y : tensor<1x9x16xi32>
}

// CHECK-LABEL: func @weights_of_16_bits
// CHECK:         df.matmul %arg0, {{.*}} with <i16x2>
func.func @weights_of_16_bits(%x: tensor<2x8xui8>, %w: tensor<8x16xi16>) -> tensor<2x16xi32> {
  %y = df.matmul %x, %w : (tensor<2x8xui8>, tensor<8x16xi16>) -> tensor<2x16xi32>
  return %y : tensor<2x16xi32>
}

// With no instruction for bfloat16, the input is widened beforehand and the weights stay narrow.
// CHECK-LABEL: func @bfloat16
// VNNI:          df.pack %arg1 depth 2
// VNNI-NEXT:     df.matmul %arg0, {{.*}} with <bf16x2>
// AVX2:          df.matmul %{{.*}}, packed %{{[^ ]+}} : (tensor<2x8xf32>, tensor<{{.*}}xbf16>)
func.func @bfloat16(%x: tensor<2x8xbf16>, %w: tensor<8x16xbf16>) -> tensor<2x16xf32> {
  %y = df.matmul %x, %w : (tensor<2x8xbf16>, tensor<8x16xbf16>) -> tensor<2x16xf32>
  return %y : tensor<2x16xf32>
}

// CHECK-LABEL: func @blocks_by_floats
// CHECK-NEXT:    %[[W:.+]] = df.pack %arg1 depth 8
// CHECK-NEXT:    %[[SCALE:.+]] = df.pack %arg2 :
// CHECK-NEXT:    %[[ZERO:.+]] = df.pack %arg3 :
// CHECK-NEXT:    df.block_matmul %arg0, %[[W]], %[[SCALE]], %[[ZERO]] block 32 with <fma, bits = 4>
func.func @blocks_by_floats(%x: tensor<2x64xf32>, %w: tensor<64x16xui4>, %scale: tensor<2x16xf32>,
                            %zero: tensor<2x16xui4>) -> tensor<2x16xf32> {
  %y = df.block_matmul %x, %w, %scale, %zero block 32
      : (tensor<2x64xf32>, tensor<64x16xui4>, tensor<2x16xf32>, tensor<2x16xui4>) -> tensor<2x16xf32>
  return %y : tensor<2x16xf32>
}

!each = tensor<2x2xf32>

// CHECK-LABEL: func @blocks_of_4_bits
// AVX2:          with <u8i8x2, bits = 4, chain = 8>
// VNNI:          with <u8i8x4, bits = 4>
// NEON:          with <i8x4, bits = 4>
func.func @blocks_of_4_bits(%x: tensor<2x64xi8>, %w: tensor<64x16xui4>, %scale: tensor<2x16xf32>,
                            %zero: tensor<ui4>, %each: !each) -> tensor<2x16xf32> {
  %y = df.block_matmul %x, %w, %scale, %zero, %each, %each block 32
      : (tensor<2x64xi8>, tensor<64x16xui4>, tensor<2x16xf32>, tensor<ui4>, !each, !each) -> tensor<2x16xf32>
  return %y : tensor<2x16xf32>
}

// Bytes could overflow a chain. VNNI needs them unsigned, and their zero point with them.
// CHECK-LABEL: func @blocks_of_bytes
// AVX2:          with <i16x2> : (tensor<2x64xi8>, tensor<{{.*}}xi8>, {{.*}}, tensor<i8>,
// VNNI:          with <u8i8x4> : (tensor<2x64xi8>, tensor<{{.*}}xui8>, {{.*}}, tensor<ui8>,
// NEON:          with <i8x4> : (tensor<2x64xi8>, tensor<{{.*}}xi8>, {{.*}}, tensor<i8>,
func.func @blocks_of_bytes(%x: tensor<2x64xi8>, %w: tensor<64x16xi8>, %scale: tensor<2x16xf32>,
                           %zero: tensor<i8>, %each: !each) -> tensor<2x16xf32> {
  %y = df.block_matmul %x, %w, %scale, %zero, %each, %each block 32
      : (tensor<2x64xi8>, tensor<64x16xi8>, tensor<2x16xf32>, tensor<i8>, !each, !each) -> tensor<2x16xf32>
  return %y : tensor<2x16xf32>
}
