"""Models of one op or a few, at sizes from real uses, on which a compiler can be very slow."""

import numpy as np
from op_cases import (
    Builder,
    Case,
    below,
    boxes,
    case,
    distinct,
    floats,
    ints,
    normal,
    rng,
    weight,
)

CLIFFS: dict[str, Builder] = {}


def cliff(builder: Builder) -> Builder:
    CLIFFS[builder.__name__] = builder
    return builder


@cliff
def dft_symbolic_length() -> Case:
    """The spectra of a few audio frames, whose length the caller chooses."""
    return case("y = DFT <onesided = 1> (x)", {"x": normal(4, 2048, 1)}, {"x": {1: "length"}})


@cliff
def stft() -> Case:
    """A speech front end: three seconds at 16 kHz."""
    nodes = "y = STFT <onesided = 1> (x, hop, window)"
    window = np.hanning(512).astype(np.float32)
    return case(nodes, {"x": normal(1, 48000, 1)}, hop=np.array(160), window=window)


@cliff
def conv1d_waveform() -> Case:
    """The first layer of wav2vec 2.0, on one second."""
    nodes = "y = Conv <strides = [5]> (x, w)"
    return case(nodes, {"x": normal(1, 1, 16000)}, w=weight(512, 1, 10))


@cliff
def conv1d_fir() -> Case:
    """A low-pass filter of 255 taps, on one second."""
    nodes = "y = Conv <pads = [127, 127]> (x, w)"
    return case(nodes, {"x": normal(1, 1, 48000)}, w=weight(1, 1, 255))


@cliff
def conv_transpose_istft() -> Case:
    """A vocoder's inverse STFT: 200 frames of 513 complex bins."""
    nodes = "y = ConvTranspose <strides = [256]> (x, w)"
    return case(nodes, {"x": normal(1, 1026, 200)}, w=weight(1026, 1, 1024))


@cliff
def conv_transpose_rgb() -> Case:
    """The last layer of a pix2pix generator."""
    nodes = "y = ConvTranspose <strides = [2, 2], pads = [1, 1, 1, 1]> (x, w)"
    return case(nodes, {"x": normal(1, 128, 128, 128)}, w=weight(128, 3, 4, 4))


@cliff
def conv_fp16() -> Case:
    """A layer of ResNet-18, exported in half precision."""
    x, w = normal(1, 128, 28, 28).astype(np.float16), weight(128, 128, 3, 3).astype(np.float16)
    return case("y = Conv <pads = [1, 1, 1, 1]> (x, w)", {"x": x}, w=w)


@cliff
def conv3d() -> Case:
    """A layer of a video ResNet."""
    nodes = "y = Conv <pads = [1, 1, 1, 1, 1, 1]> (x, w)"
    return case(nodes, {"x": normal(1, 64, 8, 28, 28)}, w=weight(64, 64, 3, 3, 3))


@cliff
def conv_grouped() -> Case:
    """A layer of ResNeXt-50, with four channels to a group."""
    nodes = "y = Conv <group = 32, pads = [1, 1, 1, 1]> (x, w)"
    return case(nodes, {"x": normal(1, 128, 56, 56)}, w=weight(128, 4, 3, 3))


@cliff
def conv_dilated() -> Case:
    """A branch of DeepLab's pyramid."""
    nodes = "y = Conv <dilations = [6, 6], pads = [6, 6, 6, 6]> (x, w)"
    return case(nodes, {"x": normal(1, 320, 33, 33)}, w=weight(256, 320, 3, 3))


@cliff
def conv1d_depthwise() -> Case:
    """A Conformer's convolution over time."""
    nodes = "y = Conv <group = 512, pads = [15, 15]> (x, w)"
    return case(nodes, {"x": normal(1, 512, 250)}, w=weight(512, 1, 31))


@cliff
def maxpool_heatmap() -> Case:
    """CenterNet's search for peaks, in a heatmap for each class."""
    nodes = "y = MaxPool <kernel_shape = [3, 3], pads = [1, 1, 1, 1]> (x)"
    return case(nodes, {"x": normal(1, 80, 128, 128)})


@cliff
def maxpool_alone() -> Case:
    """ResNet's first pool, with no convolution beside it."""
    nodes = "y = MaxPool <kernel_shape = [3, 3], strides = [2, 2], pads = [1, 1, 1, 1]> (x)"
    return case(nodes, {"x": normal(1, 64, 112, 112)})


@cliff
def matmul_fp16() -> Case:
    """A feed-forward layer of BERT, exported in half precision."""
    x, w = normal(128, 768).astype(np.float16), weight(768, 3072).astype(np.float16)
    return case("y = MatMul (x, w)", {"x": x}, w=w)


@cliff
def matmul_one_row() -> Case:
    """One query against embeddings that are an input."""
    return case("y = MatMul (query, table)", {"query": normal(1, 384), "table": normal(384, 10000)})


@cliff
def matmul_integer() -> Case:
    """A feed-forward layer of BERT, dynamically quantised."""
    x = below(256, 128, 768).astype(np.uint8)
    w = (below(128, 768, 3072) - 64).astype(np.int8)  # Seven bits, which no CPU saturates.
    return case("y = MatMulInteger (x, w, zero)", {"x": x}, w=w, zero=np.array(128, np.uint8))


@cliff
def attention_one_query() -> Case:
    """A step of GPT-2's decoding, after 1,024 tokens."""
    nodes = """
        turned = Transpose <perm = [0, 1, 3, 2]> (k)
        scores = MatMul (q, turned)
        scaled = Mul (scores, scale)
        weights = Softmax (scaled)
        y = MatMul (weights, v)
    """
    inputs = {"q": normal(1, 12, 1, 64), "k": normal(1, 12, 1024, 64), "v": normal(1, 12, 1024, 64)}
    return case(nodes, inputs, {"k": {2: "past"}, "v": {2: "past"}}, scale=floats(0.125))


@cliff
def einsum() -> Case:
    """The relative positions in a global attention of Segment Anything."""
    nodes = 'y = Einsum <equation = "bhwc,wkc->bhwk"> (q, table)'
    return case(nodes, {"q": normal(12, 64, 64, 64), "table": normal(64, 64, 64)})


@cliff
def tiny_mlp() -> Case:
    """A control policy on 32 states, where the call itself is much of the cost."""
    nodes = "a = Gemm (x, u)  b = Tanh (a)  c = Gemm (b, v)  d = Tanh (c)  y = Gemm (d, w)"
    return case(nodes, {"x": normal(32, 17)}, u=weight(17, 64), v=weight(64, 64), w=weight(64, 6))


@cliff
def gru() -> Case:
    """A noise suppressor's recurrence, over 100 frames."""
    nodes = "y, last = GRU <hidden_size = 256, linear_before_reset = 1> (x, w, r)"
    w, r = weight(768, 256)[None], weight(768, 256)[None]
    return case(nodes, {"x": normal(100, 1, 256)}, {"x": {0: "frames"}}, w=w, r=r)


@cliff
def cumsum_first_axis() -> Case:
    """One half of an integral image."""
    return case("y = CumSum (x, axis)", {"x": normal(1080, 1920)}, axis=np.array(0))


@cliff
def atan() -> Case:
    """The phase of a spectrogram."""
    return case("y = Atan (x)", {"x": 3 * normal(1, 513, 800)})


@cliff
def sin() -> Case:
    """The Snake activation of a vocoder."""
    return case("y = Sin (x)", {"x": 3 * normal(1, 96, 8192)})


@cliff
def softmax_vocabulary() -> Case:
    """The next token's probabilities, over Qwen's vocabulary."""
    return case("y = Softmax (x)", {"x": 3 * normal(1, 151936)})


@cliff
def group_norm() -> Case:
    """A normalisation in Stable Diffusion's U-Net."""
    nodes = "y = GroupNormalization <num_groups = 32> (x, scale, bias)"
    return case(nodes, {"x": normal(1, 320, 64, 64)}, opset=21, scale=normal(320), bias=normal(320))


@cliff
def argmax_channels() -> Case:
    """A segmentation's class for each pixel."""
    return case("y = ArgMax <axis = 1> (x)", {"x": normal(1, 21, 512, 512)})


@cliff
def topk_vocabulary() -> Case:
    """Sampling from GPT-2's 50 likeliest tokens."""
    return case("values, places = TopK (x, k)", {"x": distinct(1, 50257)}, k=ints(50))


@cliff
def topk_proposals() -> Case:
    """Faster R-CNN's best 1,000 anchors."""
    return case("values, places = TopK (x, k)", {"x": distinct(1, 120000)}, k=ints(1000))


@cliff
def unique() -> Case:
    """A recommender's batch of ids."""
    return case("values, first, inverse, counts = Unique (x)", {"x": below(5000, 50000)})


@cliff
def non_max_suppression() -> Case:
    """YOLO's 8,400 boxes, in four classes."""
    nodes = "y = NonMaxSuppression (boxes, scores, most, overlap, least)"
    inputs = {"boxes": boxes(8400, 640)[None], "scores": distinct(1, 4, 8400)}
    return case(nodes, inputs, most=ints(100), overlap=floats(0.45), least=floats(0.75))


@cliff
def non_zero() -> Case:
    """The pixels of a mask."""
    return case("y = NonZero (x)", {"x": normal(480, 640) > 1})


@cliff
def roi_align() -> Case:
    """Mask R-CNN's features for 100 boxes."""
    nodes = """y = RoiAlign <output_height = 7, output_width = 7, sampling_ratio = 2,
                             spatial_scale = 0.0625> (x, boxes, images)"""
    inputs = {"x": normal(1, 256, 50, 50), "boxes": boxes(100, 800), "images": below(1, 100)}
    return case(nodes, inputs)


@cliff
def grid_sample() -> Case:
    """Features warped by an optical flow."""
    grid = np.stack(np.meshgrid(*[np.linspace(-1, 1, 128, dtype=np.float32)] * 2), -1)
    inputs = {"x": normal(1, 32, 128, 128), "grid": grid + 0.02 * normal(1, 128, 128, 2)}
    return case("y = GridSample (x, grid)", inputs)


@cliff
def resize_nearest() -> Case:
    """YOLO's upsampling."""
    nodes = """y = Resize <mode = "nearest", nearest_mode = "floor",
                           coordinate_transformation_mode = "asymmetric"> (x, , scales)"""
    return case(nodes, {"x": normal(1, 256, 40, 40)}, scales=floats(1, 1, 2, 2))


@cliff
def resize_linear() -> Case:
    """A segmentation's logits, enlarged to the image."""
    nodes = 'y = Resize <mode = "linear"> (x, , , sizes)'
    return case(nodes, {"x": normal(1, 21, 65, 65)}, sizes=ints(1, 21, 513, 513))


@cliff
def transpose_2d() -> Case:
    """Whisper's features, from channels first to time first."""
    return case("y = Transpose (x)", {"x": normal(1024, 1500)})


@cliff
def depth_to_space() -> Case:
    """The pixel shuffle of a fourfold super-resolution."""
    nodes = 'y = DepthToSpace <blocksize = 4, mode = "CRD"> (x)'
    return case(nodes, {"x": normal(1, 48, 180, 320)})


@cliff
def scatter_nd() -> Case:
    """PointPillars' features, placed on their canvas."""
    nodes = "y = ScatterND (canvas, cells, rows)"
    cells = rng.permutation(53568)[:12000, None]
    return case(nodes, {"canvas": normal(53568, 64), "cells": cells, "rows": normal(12000, 64)})


@cliff
def gather_nd() -> Case:
    """Descriptors read at 4,096 keypoints."""
    return case("y = GatherND (x, at)", {"x": normal(120, 160, 256), "at": below(120, 4096, 2)})


@cliff
def pad_reflect() -> Case:
    """The padding before each convolution of a style transfer."""
    nodes = 'y = Pad <mode = "reflect"> (x, pads)'
    return case(nodes, {"x": normal(1, 128, 64, 64)}, pads=ints(0, 0, 1, 1, 0, 0, 1, 1))


@cliff
def concat_cache() -> Case:
    """One token joins a cache of keys."""
    inputs = {"past": normal(1, 12, 1023, 64), "new": normal(1, 12, 1, 64)}
    return case("y = Concat <axis = 2> (past, new)", inputs, {"past": {2: "past"}})


@cliff
def tile() -> Case:
    """An encoder's states, repeated for five beams."""
    return case("y = Tile (x, repeats)", {"x": normal(1, 1500, 384)}, repeats=ints(5, 1, 1))


@cliff
def where_mask() -> Case:
    """A causal mask on attention's scores."""
    inputs = {"mask": np.tri(256, dtype=bool)[None, None], "x": normal(1, 12, 256, 256)}
    return case("y = Where (mask, x, low)", inputs, low=floats(-100))


@cliff
def cast_image() -> Case:
    """A camera's frame of bytes, made into a network's input."""
    nodes = """
        cast = Cast <to = 1> (x)
        planes = Transpose <perm = [0, 3, 1, 2]> (cast)
        y = Div (planes, full)
    """
    return case(nodes, {"x": below(256, 1, 720, 1280, 3).astype(np.uint8)}, full=floats(255))
