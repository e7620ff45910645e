"""Prints docs/ops.md. Each entry is found by compiling an example or a node test of that op."""

import contextlib
import re
import warnings
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

import dropforge

DATA = Path(onnx.__file__).parent / "backend" / "test" / "data"

# For the ops that ONNX does not test on their own, or only with sequences as inputs.
SEQUENCE = "s = SequenceConstruct(x, x)"
MAP = "SequenceMap(s) <body = b (float[] p) => (float[] q) { q = Identity(p) }>"
EXAMPLES = {
    "Cast": "y = Cast<to=11>(x)",
    "CastLike": "d = Cast<to=11>(zero) y = CastLike(x, d)",
    "ConcatFromSequence": f"{SEQUENCE} y = ConcatFromSequence<axis=0>(s)",
    "Gemm": "f = Flatten(x) y = Gemm<transB=1>(f, f)",
    "GlobalLpPool": "y = GlobalLpPool(x)",
    "Identity": "y = Identity(x)",
    "If": """c = RandomUniform<shape=[1]>() b = Cast<to=9>(c) y = If(b) <
        then_branch = t () => (float[] p) { p = Identity(x) },
        else_branch = e () => (float[] q) { q = Identity(x) }>""",
    "Loop": """y = Loop(many, , x) <body = b (int64 i, bool c, float[] p) => (bool d, float[] q) {
        d = Identity(c) q = Identity(p) }>""",
    "MaxRoiPool": "r = CastLike(region, x) y = MaxRoiPool<pooled_shape=[1, 1]>(x, r)",
    "Multinomial": "f = Flatten(x) y = Multinomial(f)",
    "Optional": "o = Optional(x) y = OptionalGetElement(o)",
    "OptionalGetElement": "y = OptionalGetElement(x)",
    "OptionalHasElement": "y = OptionalHasElement(x)",
    "RandomNormal": "y = RandomNormal<shape=[2]>()",
    "RandomNormalLike": "y = RandomNormalLike<dtype=1>(x)",
    "RandomUniform": "y = RandomUniform<shape=[2]>()",
    "RandomUniformLike": "y = RandomUniformLike<dtype=1>(x)",
    "Scan": """y, all = Scan(x, x) <num_scan_inputs=1,
        body = b (float[] p, float[] r)
            => (float[] q, float[] o) { q = Identity(p) o = Identity(r) }>""",
    "SequenceAt": f"{SEQUENCE} y = SequenceAt(s, zero)",
    "SequenceConstruct": f"{SEQUENCE} y = SequenceAt(s, zero)",
    "SequenceEmpty": "y = SequenceEmpty()",
    "SequenceErase": f"{SEQUENCE} t = SequenceErase(s) y = SequenceAt(t, zero)",
    "SequenceInsert": f"{SEQUENCE} t = SequenceInsert(s, x) y = SequenceAt(t, zero)",
    "SequenceLength": f"{SEQUENCE} y = SequenceLength(s)",
    "SequenceMap": f"{SEQUENCE} t = {MAP} y = SequenceAt(t, zero)",
    "SplitToSequence": "s = SplitToSequence(x) y = SequenceAt(s, zero)",
}
# ONNX has neither schemas nor tests for ONNX Runtime's ops. Each has its attributes and its inputs,
# which are named in `make_runtime_case`. `x` is the main input, and `zero` has its type.
CODES = "x, scale, zero"
UNARY = f"({CODES}, scale, zero)"
BINARY = f"({CODES}, {CODES}, scale, zero)"
EMBEDDING_PARAMETERS = "scale, scale, , scale, scale, zero, zero, , zero, zero"
MICROSOFT_EXAMPLES = {
    "Attention": "<num_heads=1>(tokens, projection)",
    "BiasAdd": "(tokens, row, tokens)",
    "BiasGelu": "(x, row)",
    "BiasSoftmax": "<is_inner_broadcast=0>(x, row)",
    "BiasSplitGelu": "(tokens, row)",
    "DequantizeLinear": f"({CODES})",
    "DynamicQuantizeLSTM": "(tokens, w, r, , , , , , one_scale, byte, one_scale, byte)",
    "DynamicQuantizeMatMul": "(x, bytes, scale)",
    "EmbedLayerNormalization": "(ids, , x, x, , row, row)",
    "FastGelu": "(x)",
    "FusedConv": "(pixels, pixels)",
    "FusedGemm": "(x, x)",
    "FusedMatMul": "(x, x)",
    "GatherBlockQuantized": "<bits=8, block_size=16>(x, indices, scales)",
    "GatherND": "(x, ids)",
    "Gelu": "(x)",
    "GridSample": "(pixels, grid)",
    "GroupNorm": "<activation=0, groups=1>(pixels, row, row)",
    "GroupQueryAttention": "<num_heads=2, kv_num_heads=1>(tokens, , , , , index, index)",
    "MatMulIntegerToFloat": "(x, bytes, scale, scale)",
    "MatMulNBits": "<K=16, N=16, bits=8, block_size=16>(x, bytes, scales_like_x)",
    "MultiHeadAttention": "<num_heads=1>(tokens, tokens, tokens)",
    "NhwcConv": "(pixels, pixels)",
    "NhwcMaxPool": "<kernel_shape=[2]>(image)",
    "QAttention": "<num_heads=1>(tokens, projection, biases, scale, scale)",
    "QEmbedLayerNormalization": f"(ids, , x, x, , row, row, , {EMBEDDING_PARAMETERS})",
    "QGemm": f"({CODES}, {CODES})",
    "QLinearAdd": BINARY,
    "QLinearAveragePool": "<kernel_shape=[2]>(image, scale, zero, scale, zero)",
    "QLinearConcat": f"<axis=0>(scale, zero, {CODES}, {CODES})",
    "QLinearConv": "(image, scale, zero, image, scale, zero, scale, zero)",
    "QLinearGlobalAveragePool": "(image, scale, zero, scale, zero)",
    "QLinearLeakyRelu": UNARY,
    "QLinearMul": BINARY,
    "QLinearReduceMean": f"<axes=[0], keepdims=0>{UNARY}",
    "QLinearSigmoid": UNARY,
    "QLinearSoftmax": f"<opset=13>{UNARY}",
    "QLinearWhere": f"(condition, {CODES}, {CODES}, scale, zero)",
    "QuantizeLinear": "(x, scale)",
    "QuickGelu": "(x)",
    "Range": "(zero, zero)",
    "RotaryEmbedding": "(tokens, index, angles, angles)",
    "SkipGroupNorm": "<activation=0, groups=1>(pixels, row, row, pixels)",
    "SkipLayerNormalization": "(x, x, row)",
    "SkipSimplifiedLayerNormalization": "(x, x, row)",
    "TransposeMatMul": "(x, x)",
    "Trilu": "(x)",
}
DEFAULT_DOMAIN_EXAMPLES = {
    "Affine": "(x)",
    "Crop": "(pixels)",
    "DynamicSlice": "(x, indices, indices)",
    "ImageScaler": "(pixels)",
    "LayerNormalization": "(x, row)",
    "MeanVarianceNormalization": "(pixels)",
    "MemcpyFromHost": "(x)",
    "MemcpyToHost": "(x)",
    "ParametricSoftplus": "<alpha=1.0, beta=1.0>(x)",
    "Scale": "(x)",
    "ScaledTanh": "<alpha=1.0, beta=1.0>(x)",
    "SimplifiedLayerNormalization": "(x, row)",
    "ThresholdedRelu": "(x)",
}
# Their first input only says what to make, or what to choose between.
DATA_INPUT = {"Where": 1, "OneHot": 2}
FAMILIES = {
    "floats": "float16 bfloat16 float double",
    "integers": "int8 int16 int32 int64 uint8 uint16 uint32 uint64",
    "narrow": "float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz float8e8m0 "
    "float4e2m1 int4 uint4 int2 uint2",
    "float8": "float8e4m3fn float8e4m3fnuz float8e5m2 float8e5m2fnuz",
}
RUNTIME_TYPES = " ".join(FAMILIES[family] for family in ("floats", "integers", "narrow"))
MOST_CASES = 10
NAMES = {"float": "float32", "double": "float64"}

Inputs = dict[str, np.ndarray[Any, Any]]
Case = tuple[onnx.ModelProto, Inputs]


def list_cases() -> Iterator[tuple[str, onnx.ModelProto, Inputs]]:
    for op, nodes in EXAMPLES.items():
        model = onnx.parser.parse_model(f"""
            <ir_version: 10, opset_import: ["": 26]> g (float[1, 2, 2, 2] x) => (float[] y)
            <int64 zero = {{0}}, int64 many = {{99}}, int32[1, 5] region = {{0, 0, 0, 1, 1}}>
            {{ {nodes} }}""")
        yield op, model, {"x": np.ones((1, 2, 2, 2), np.float32)}
    for folder in sorted((DATA / "node").iterdir()):
        model = onnx.load(folder / "model.onnx")
        node, *others = model.graph.node
        takes_tensors = all(value.type.HasField("tensor_type") for value in model.graph.input)
        if takes_tensors and not others and node.op_type not in EXAMPLES:
            inputs = {
                value.name: onnx.load_tensor(folder / "test_data_set_0" / f"input_{at}.pb")
                for at, value in enumerate(model.graph.input)
            }
            yield (
                node.op_type,
                model,
                {name: numpy_helper.to_array(x) for name, x in inputs.items()},
            )


def compiles(model: onnx.ModelProto, weights: Inputs, **options: Any) -> bool:
    """With its inputs turned into initializers."""
    copy = onnx.ModelProto()
    copy.CopyFrom(model)
    del copy.graph.input[:]
    copy.graph.initializer.extend(numpy_helper.from_array(x, name) for name, x in weights.items())
    with contextlib.suppress(dropforge.Error):
        dropforge.compile(copy, emit="graph", optimize=False, **options)
        return True
    return False


def retype(op: str, model: onnx.ModelProto, inputs: Inputs, number: int) -> Inputs:
    """Gives the op's main input another type, and so each input that must have the same."""
    schema, names = onnx.defs.get_schema(op), ["x"]
    if op not in EXAMPLES and schema.inputs:
        kinds = [formal.type_str for formal in schema.inputs]
        alike = kinds[DATA_INPUT.get(op, 0)]
        names = [
            name
            for at, name in enumerate(model.graph.node[0].input)
            if kinds[min(at, len(kinds) - 1)] == alike
        ]
    dtype = helper.tensor_dtype_to_np_dtype(number)
    return {name: x.astype("f").astype(dtype) if name in names else x for name, x in inputs.items()}


def find_types(op: str, cases: list[Case]) -> list[str]:
    """Those that its newest schema allows, and with which it compiles."""
    schema = onnx.defs.get_schema(op)
    formals = schema.outputs if op in ("If", "Loop") else [*schema.inputs, *schema.outputs]
    allowed = {kind.split("(")[-1].rstrip(")") for kind in formals[DATA_INPUT.get(op, 0)].types}
    return [
        name.lower()
        for name, number in TensorProto.DataType.items()
        if name.lower() in allowed - {"string", "complex64", "complex128"}
        and any(compiles(model, retype(op, model, inputs, number)) for model, inputs in cases)
    ]


def split_number(name: str) -> list[str]:
    return [part.zfill(3) for part in re.split(r"(\d+)", name)]


def describe_types(found: list[str]) -> str:
    words = []
    for family, members in FAMILIES.items():
        if set(members.split()) <= set(found):
            words.append(family)
            found = [name for name in found if name not in members.split()]
    return ", ".join(words + sorted((NAMES.get(name, name) for name in found), key=split_number))


def has_gradient(op: str, cases: list[Case], types: list[str]) -> bool:
    if "float" in types and not any(
        x.dtype == np.float32 for _, inputs in cases for x in inputs.values()
    ):
        cases = [(model, retype(op, model, inputs, TensorProto.FLOAT)) for model, inputs in cases]
    return any(
        compiles(model, inputs, mode="training", loss="mse", train=name)
        for model, inputs in cases
        for name, x in inputs.items()
        if x.dtype == np.float32
    )


def list_targets(cases: list[Case]) -> str:
    targets = ("cpu", "cuda")
    return ", ".join(
        name for name in targets if all(compiles(*case, target=name) for case in cases)
    )


def make_runtime_case(op: str, arguments: str, number: int) -> Case:
    """The op's example, with a main input of the element type `number`."""
    outputs = "y, required" if op.endswith("QEmbedLayerNormalization") else "y"
    model = onnx.parser.parse_model(f"""
        <ir_version: 10, opset_import: ["": 8, "com.microsoft": 1]> g () => (float[] y)
        {{ {outputs} = {op}{arguments} }}""")
    like_x = {
        "x": (16, 16),
        "row": (16,),
        "tokens": (1, 2, 16),
        "projection": (16, 3),
        "angles": (4, 8),
        "image": (1, 2, 4),
        "pixels": (1, 2, 2, 16),
        "zero": (),
        "scales_like_x": (16, 1),
    }
    dtype = helper.tensor_dtype_to_np_dtype(number)
    inputs: Inputs = {name: np.ones(shape, dtype) for name, shape in like_x.items()}
    inputs |= {
        "scale": np.ones((), np.float32),
        "one_scale": np.ones(1, np.float32),
        "scales": np.ones((16, 1), np.float32),
        "biases": np.ones(3, np.float32),
        "grid": np.ones((1, 2, 2, 2), np.float32),
        "byte": np.ones(1, np.uint8),
        "bytes": np.ones((16, 16), np.uint8),
        "w": np.ones((1, 16, 4), np.uint8),
        "r": np.ones((1, 1, 4), np.uint8),
        "index": np.ones(1, np.int64),
        "indices": np.ones(2, np.int64),
        "ids": np.ones((1, 2), np.int64),
        "condition": np.ones(16, bool),
    }
    return model, {name: x for name, x in inputs.items() if name in model.graph.node[0].input}


def print_runtime_table(examples: dict[str, str], prefix: str = "") -> None:
    print("\n| Op | Types | Gradient | Back ends |\n|---|---|---|---|")
    for op, arguments in examples.items():
        cases = {
            name: make_runtime_case(
                prefix + op, arguments, TensorProto.DataType.Value(name.upper())
            )
            for name in RUNTIME_TYPES.split()
        }
        working = {name: case for name, case in cases.items() if compiles(*case)}
        assert working, f"the example of {op} does not compile"
        gradient = "yes" if "float" in working and has_gradient(op, [working["float"]], []) else ""
        targets = list_targets([*working.values()])
        print(f"| {op} | {describe_types(list(working))} | {gradient} | {targets} |")


def print_runtime_ops() -> None:
    print("""
## ONNX Runtime's ops

ONNX Runtime's optimisers and quantisers write these ops, as do Optimum and onnxruntime-genai.
[Their own page](contrib-ops.md) has their limits, and [Low precision](low-precision.md) says how
the quantised ones run.

### com.microsoft

All other ops of this domain are refused.""")
    print_runtime_table(MICROSOFT_EXAMPLES, "com.microsoft.")
    print("""
### In the default domain

Each of these serves the opsets in which ONNX has no op of that name.""")
    print_runtime_table(DEFAULT_DOMAIN_EXAMPLES)


def main() -> None:
    warnings.simplefilter("ignore")
    cases = defaultdict(list)
    for op, model, inputs in list_cases():
        cases[op].append((model, inputs))
    print("""<!-- Written by docs/write_ops.py. Do not edit. -->

# Ops

[ONNX support](onnx.md) has the limits and the choices. The types are those of the op's main input.
"floats" are float16, bfloat16, float32 and float64, "integers" have 8 to 64 bits with or without a
sign, "float8" is the four 8-bit floats that have a fraction, and "narrow" is all types of under 8
bits and all 8-bit floats. `cuda` is checked on a simulated GPU.

| Op | Opsets | Types | Gradient | Back ends |
|---|---|---|---|---|""")
    missing = []
    for op in sorted(
        {schema.name for schema in onnx.defs.get_all_schemas() if not schema.domain}, key=str.lower
    ):
        working = [case for case in cases[op][:MOST_CASES] if compiles(*case)]
        if not working:
            missing.append(op)
            continue
        versions = [
            s.since_version for s in onnx.defs.get_all_schemas_with_history() if s.name == op
        ]
        newest = onnx.defs.get_schema(op)
        opsets = (
            f"{min(versions)} to {newest.since_version - 1}"
            if newest.deprecated
            else f"{min(versions)}+"
        )
        types = find_types(op, working)
        gradient = "yes" if has_gradient(op, working, types) else ""
        targets = list_targets(working)
        print(f"| {op} | {opsets} | {describe_types(types)} | {gradient} | {targets} |")
    print(f"\nNot supported: {', '.join(missing)}.")
    print_runtime_ops()


if __name__ == "__main__":
    main()
