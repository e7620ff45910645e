"""The compiler's options. Generated from include/dropforge/Options.def; do not edit."""
# ruff: noqa: E501

import os
from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple, TypedDict

from ._values import Array


class Option(NamedTuple):
    kind: str
    default: bool | str | None
    choices: str
    help: str


class OptionKeywords(TypedDict, total=False):
    mode: str | None
    dropout: str | None
    insert_dropout: Mapping[str, float] | None
    batch_norm: str | None
    dims: Mapping[str, int] | None
    shapes: Mapping[str, Sequence[int]] | None
    constants: Mapping[str, Array] | None
    state: Mapping[str, str] | None
    fix_defaults: bool
    variants: bool
    ranks: str | Iterable[str] | None
    weights: str | os.PathLike[str] | None
    loss: str | None
    loss_reduction: str | None
    class_axis: int | None
    label_smoothing: float | None
    class_weights: Array | str | os.PathLike[str] | None
    optimizer: str | None
    train: str | Iterable[str] | None
    freeze: str | Iterable[str] | None
    recompute: bool
    lora: str | Iterable[str] | None
    lora_rank: int | None
    lora_alpha: float | None
    lora_dropout: float | None
    differentiate: str | Iterable[str] | None
    direction: str | None
    target: str | None
    cpu: str | None
    triple: str | None
    tiles_for: str | None
    gpu_arch: str | None
    cudnn_dropout: bool
    tf32: bool
    quantize: str | None
    precision: str | None
    fuse_dropout: bool
    prepack: bool
    reuse_buffers: bool
    optimize: bool
    guard_pages: bool
    emit: str | None
    symbol: str | None
    remarks: bool
    statistics: bool


OPTIONS = {
    "mode": Option("choice", "auto", "auto|inference|training", "What dropout and BatchNorm do. The default, auto, follows the file. The others turn dropout off or on, whatever the file says."),
    "dropout": Option("choice", None, "always", "Keep every dropout active, even in an inference module, for Monte-Carlo dropout."),
    "insert_dropout": Option("reals", None, "", "Put a dropout after each node whose name matches, for a file that was exported without any."),
    "batch_norm": Option("choice", None, "batch|running", "Which statistics every BatchNorm uses, whatever the mode."),
    "dims": Option("sizes", None, "", "Fix a symbolic dimension. Those that stay symbolic may have any size at run time."),
    "shapes": Option("shapes", None, "", "Fix an input's shape, and with it the symbolic dimensions that the input has."),
    "constants": Option("arrays", None, "", "Turn an input into a constant."),
    "state": Option("names", None, "", "Keep that output in the session, as the next run's input. Both leave the signature. One * on each side pairs many."),
    "fix_defaults": Option("switch", False, "", "Turn each input that has a default value in the file into a constant."),
    "variants": Option("switch", True, "", "Compile only for the usual sizes, which takes less time. A run is then refused if it needs a symbolic size of 1 to broadcast, two axes of one name to differ, or another rank."),
    "ranks": Option("globs", None, "", "Compile for one combination of ranks: that in which only the named conditions hold, or none for \"none\". A message about a rank gives its condition's name."),
    "weights": Option("path", None, "", "Replace initializers by name with the tensors of a safetensors file, such as a checkpoint."),
    "loss": Option("choice", None, "cross-entropy|mse|l1|bce|output:NAME", "Add the backward pass and the optimizer's update for this loss. It needs the training mode, and the other training options need it."),
    "loss_reduction": Option("choice", None, "mean|sum", "How a loss given by output:NAME combines the examples of a batch. Unless the compiler can prove that, gradient accumulation and data-parallel training need it to be stated."),
    "class_axis": Option("integer", None, "", "The class axis of cross-entropy. The default is the last axis."),
    "label_smoothing": Option("real", None, "", "The share of each label of cross-entropy that is spread over all classes. The default is 0."),
    "class_weights": Option("array", None, "", "A weight for each class of cross-entropy."),
    "optimizer": Option("choice", None, "sgd|adam|adamw", "The optimizer. The default is adamw."),
    "train": Option("globs", None, "", "Train only the initializers whose names match."),
    "freeze": Option("globs", None, "", "Do not train the initializers whose names match, even if they are chosen for training."),
    "recompute": Option("switch", False, "", "Compute activations again in the backward pass, instead of keeping them. A step takes less memory and more time, and has the same masks and gradients."),
    "lora": Option("globs", None, "", "Add a low-rank adapter to each product whose constant weight, or whose node, has a matching name. Only the adapters are trained, and what the option train names."),
    "lora_rank": Option("integer", None, "", "The adapters' rank. The default is 8."),
    "lora_alpha": Option("real", None, "", "An adapter's result is scaled by this number over its rank. The default is 16."),
    "lora_dropout": Option("real", None, "", "The dropout on each adapter's input. The default is 0."),
    "differentiate": Option("globs", None, "", "The inputs whose gradients another framework's autograd needs. If a glob matches outputs, only those have gradients."),
    "direction": Option("choice", None, "forward|backward", "Which pass to compile for that framework. The forward pass also returns the tensors that the backward pass reads. That takes them and the outputs' gradients, and returns the inputs'."),
    "target": Option("choice", "cpu", "cpu|cuda", "The kind of device to compile for. The default is cpu."),
    "cpu": Option("text", None, "", "LLVM's name for the CPU, such as x86-64-v3. The default is this machine's CPU, whose code an older one may be unable to run. For cuda or another platform, it is a CPU with no extensions."),
    "triple": Option("text", None, "", "The platform: aarch64-linux-gnu or x86_64-linux-gnu. The default is this machine's."),
    "tiles_for": Option("text", None, "", "Use another CPU's vector width, register tiles and microkernels, to test its schedules on this one."),
    "gpu_arch": Option("text", None, "", "The oldest GPU to run on. The default is sm_75, or sm_80 for bfloat16 convolutions or precision."),
    "cudnn_dropout": Option("switch", True, "", "On cuda, use the generated dropout kernel in place of cuDNN's. Its masks equal the CPU's."),
    "tf32": Option("switch", False, "", "On cuda, let float32 matmuls, convolutions and recurrent layers round their inputs to TF32."),
    "quantize": Option("choice", None, "int8|int4", "Quantise a float model's large matmuls, convolutions and embedding tables, with no calibration data. A file that is already quantised needs no option."),
    "precision": Option("choice", "float32", "float32|bfloat16|float16", "The type that matmuls and convolutions round their float32 operands to, and that a GPU stores activations in. Sums and trained parameters stay float32, and float16 trains with loss scaling. The default is float32."),
    "fuse_dropout": Option("switch", False, "", "Let active dropout share a kernel with its neighbours. Its masks stay the same."),
    "prepack": Option("switch", True, "", "Pack constant weights for the GEMM kernels in each run, instead of once at compile time."),
    "reuse_buffers": Option("switch", True, "", "Give each buffer its own memory, to find a fault in the memory plan."),
    "optimize": Option("switch", True, "", "Run each op as it was imported, in a kernel of its own, to find a fault in a rewrite."),
    "guard_pages": Option("switch", False, "", "Run each kernel on copies of its buffers between guard pages, so that an access out of bounds faults. It is slow."),
    "emit": Option("choice", "module", "module|import|graph|llvm|onnx|ptx|object|dot", "What to write: a loadable module (the default), the IR before any pass, the IR after the graph passes, optimised LLVM IR, the ONNX model for inference, the GPU's kernels, an object file with a C header, or a drawing for Graphviz."),
    "symbol": Option("text", None, "", "For an object file, the C name that its symbols start with. The default is the output file's name, or else \"model\"."),
    "remarks": Option("switch", False, "", "Explain the passes' decisions for each node, such as why a convolution did not get Winograd or why two ops did not fuse."),
    "statistics": Option("switch", False, "", "Show the passes' counters, such as how many ops each one rewrote."),
}  # fmt: skip
