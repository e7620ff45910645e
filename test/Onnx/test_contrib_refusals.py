"""ONNX Runtime's own ops have its schemas, and what they do not handle is refused by name."""

import re

import ml_dtypes
import numpy as np
import pytest
from models import ROOT, ints, normal, parse
from onnx import helper
from onnxruntime.capi._pybind_state import get_all_operator_schema

import dropforge

TENSORS = {
    "x": normal(2, 3, 8),
    "image": normal(1, 2, 2, 8),
    "row": normal(8),
    "w": normal(8, 24),
    "past": normal(2, 1, 5, 4),
    "angles": normal(9, 2),
    "ids": ints([0, 1, 2], [0, 1, 2]),
    "cube": np.ones((2, 1, 3, 3), np.int32),
    "two": ints(2, 2),
    "one": ints(3),
    "narrow": np.ones(8, ml_dtypes.float8_e5m2),
    "gates": np.ones((1, 8, 4), np.int8),
    "scale": np.ones(1, np.float32),
    "zero": np.zeros(1, np.int8),
}


def group_query(attributes="", after=""):
    heads = "num_heads=2, kv_num_heads=2" + (attributes and f", {attributes}")
    return f"GroupQueryAttention<{heads}>(x, x, x, , , two, one{after})"


@pytest.mark.parametrize(
    ("node", "message"),
    [
        ("Attention<num_heads=2, do_rotary=1>(x, w)", "'do_rotary' is not supported"),
        (
            "Attention<num_heads=2, past_present_share_buffer=1>(x, w)",
            "'past_present_share_buffer' is not",
        ),
        ("Attention<num_heads=2>(x, w, , , , , one)", "the input 'past_sequence_length' is not"),
        ("Attention<num_heads=2>(x, w, , cube)", "the mask 'cube' must have 1 to 3 axes"),
        ("Attention<num_heads=2>(x, w, , one)", "1 or 2 numbers for each example"),
        ("Attention<num_heads=2>(x, w, , , past)", "'past' must have 5 axes"),
        ("Attention<num_heads=2>(x, w, , , , past)", "'past' must match the queries and keys"),
        ("Attention<num_heads=2>(x, w, row)", "'row' must match the hidden size"),
        ("Attention<num_heads=2>(row, w)", "'row' must have 3 axes"),
        ("Attention<num_heads=0>(x, w)", "'num_heads' must be in [1, "),
        ("Attention<num_heads=3>(x, w)", "cannot be split into 3 heads"),
        ("Attention<num_heads=2, qkv_hidden_sizes=[8, 8]>(x, w)", "must be 3 positive sizes"),
        ("Attention<num_heads=2, qkv_hidden_sizes=[8, 8, 4]>(x, w)", "must add up to the weights'"),
        (
            "MultiHeadAttention<num_heads=2>(x, x, x, , , , , , one)",
            "'past_sequence_length' is not",
        ),
        ("MultiHeadAttention<num_heads=2>(x, x, x, , , , , , , ids)", "'cache_indirection' is not"),
        ("MultiHeadAttention<num_heads=2>(x, x, x, , , , past)", "must be given together"),
        ("MultiHeadAttention<num_heads=2>(x, x, x, , , , past, past)", "the past must match"),
        ("MultiHeadAttention<num_heads=2>(x, past, past)", "'past' must have 'num_heads' heads"),
        ("MultiHeadAttention<num_heads=2>(x)", "input 1 is required"),
        (group_query("sliding_window_cache=1"), "'sliding_window_cache' is not supported"),
        (group_query('k_quant_type="PER_TENSOR"'), "so 'k_quant_type' must be NONE"),
        (group_query('v_quant_type="PER_CHANNEL"'), "so 'v_quant_type' must be NONE"),
        (group_query("kv_cache_bit_width=8"), "'kv_cache_bit_width' is not supported"),
        (group_query(after=", , , , , , scale"), "the input 'k_scale' is not supported"),
        (group_query(after=", , , , , , , scale"), "the input 'v_scale' is not supported"),
        (group_query("causal=0, local_window_size=2"), "'local_window_size' needs 'causal'"),
        (group_query("qk_output=1"), "'qk_output' must be 1 or 2 with the output"),
        (group_query("do_rotary=1"), "input 7 is required"),
        (group_query(after=", , , , , row"), "'head_sink' must have one number for each head"),
        (
            "RotaryEmbedding<is_packed_batching=1>(x, ids, angles, angles)",
            "'is_packed_batching' is not",
        ),
        ("RotaryEmbedding<scale=2.0>(x, ids, angles, angles)", "'scale' is not supported"),
        (
            "RotaryEmbedding<rotary_embedding_dim=4>(x, ids, angles, angles)",
            "'num_heads' must be in",
        ),
        (
            "RotaryEmbedding<num_heads=2, rotary_embedding_dim=2>(x, ids, angles, angles)",
            "a column for each rotated pair",
        ),
        ("SkipLayerNormalization(x, w, row)", "the shape [8, 24] must broadcast to [2, 3, 8]"),
        ("SkipLayerNormalization(x, x, w)", "'w' must match the hidden size"),
        ("EmbedLayerNormalization(ids, ids, w, w, , row, row)", "must be given together"),
        ("EmbedLayerNormalization(ids, , w, angles, , row, row)", "must have one hidden size"),
        ("GroupNorm<activation=2, groups=2>(image, row, row)", "'activation' must be 0 or 1"),
        (
            "GroupNorm<activation=0, groups=3>(image, row, row)",
            "'groups' must divide the 8 channels",
        ),
        (
            "SkipGroupNorm<activation=0, groups=2, channels_last=0>(image, row, row, image)",
            "'channels_last' must be 1",
        ),
        ("FastGelu(narrow)", "'narrow' cannot be float8_e5m2 for this op"),
        ("BiasGelu(ids, row)", "'ids' must hold floats"),
        ("FusedMatMul<transBatchA=1>(w, w)", "'w' must have at least 3 axes"),
        ('FusedGemm<transB=1, activation="Mish">(w, w)', "'activation' must be Clip, Elu,"),
        ('FusedGemm<transB=1, activation="Elu">(w, w)', "'activation_alpha' is required"),
        ('FusedConv<activation="Clip", activation_params=[0.0]>(x, x)', "too short for Clip"),
        ("FusedConv(x, x, , x)", "'Z' must match the convolution's result"),
        (
            "DynamicQuantizeLSTM(x, gates, gates, , , , , , scale, zero, scale, zero)",
            "'gates' must match the layer's sizes",
        ),
        (
            "DynamicQuantizeLSTM(x, gates, gates, , , , , , row, zero, scale, zero)",
            "'row' must have a number for each direction",
        ),
    ],
)
def test_refusal(node, message):
    model = parse(f"() => (float[] y) {{ y = com.microsoft.{node} }}", **TENSORS)
    with pytest.raises(dropforge.Error, match=re.escape(message)):
        dropforge.compile(model, emit="import")


def list_schemas():
    """ONNX Runtime's first schema of each op that the docs list as one of its own."""
    tables = (ROOT / "docs" / "ops.md").read_text().split("\n### ")[1:]
    ops = {
        (domain, name)
        for domain, table in zip(("com.microsoft", ""), tables, strict=True)
        for name in re.findall(r"^\| (?!Op )(\w+)", table, re.MULTILINE)
    }
    schemas = {(x.domain, x.name): x for x in get_all_operator_schema() if x.since_version == 1}
    return [pytest.param(schemas[op], id=op[1]) for op in sorted(ops)]


@pytest.mark.parametrize("schema", list_schemas())
def test_the_schema_is_onnx_runtimes(schema):
    """A node with everything that the schema has passes its checks, and fails on its input."""
    samples = {"INT": 1, "INTS": [1], "FLOAT": 1.0, "FLOATS": [1.0], "STRING": "", "STRINGS": [""]}
    attributes = {name: samples[x.type.name] for name, x in schema.attributes.items()}
    inputs, outputs = ["ghost"] * len(schema.inputs), [x.name for x in schema.outputs]
    node = helper.make_node(schema.name, inputs, outputs, domain=schema.domain, **attributes)
    model = parse(f"() => (float[] {outputs[0]}) {{ }}", 8)
    model.graph.node.append(node)
    model.opset_import.add(domain="com.microsoft", version=1)
    with pytest.raises(dropforge.Error, match="the tensor 'ghost' is not an input"):
        dropforge.compile(model, emit="import")
