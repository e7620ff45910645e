"""Quantised, float16 and optimised files, made from published models by ONNX Runtime's tools.

Each is a folder with model.onnx, inputs.npz and expected.npz, which holds ONNX Runtime's outputs.
"""

import json
import logging
import shutil
import tempfile
import warnings
import zipfile
from collections.abc import Callable
from functools import partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import published
import timm
import torch
import transformers
import zoo
from decoder_exports import DISTILGPT2, export_distilgpt2
from engines import open_onnxruntime
from huggingface_hub import hf_hub_download
from onnxruntime import quantization
from onnxruntime.quantization import CalibrationMethod, QuantFormat, QuantType
from onnxruntime.quantization.matmul_nbits_quantizer import MatMulNBitsQuantizer
from onnxruntime.quantization.onnx_model import ONNXModel
from onnxruntime.transformers import fusion_options, optimizer
from onnxruntime.transformers.onnx_model import OnnxModel as TransformerModel
from packages import download
from PIL import Image
from speech import PHONEMES

Samples = list[dict[str, Any]]
"""Inputs for a model. The first is timed, and all of them calibrate a static quantisation."""
Source = Callable[[Path], Samples]
"""Writes a model to the path."""

PROSE = Path(__file__).resolve().parents[1] / "LICENSE"
PHOTOS = "chelsea.png coffee.png astronaut.png rocket.jpg motorcycle_left.png ihc.png"
LENGTH = 128


def read_photos(input_name: str) -> Samples:
    """Some of scikit-image's sample photographs, normalised as for ImageNet."""
    with zipfile.ZipFile(download("scikit-image==0.26.0")) as wheel:
        photos = [
            Image.open(wheel.open(f"skimage/data/{name}")).convert("RGB").resize((224, 224))
            for name in PHOTOS.split()
        ]
    pixels = (np.array(photos) / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    batches = np.ascontiguousarray(pixels.transpose(0, 3, 1, 2)[:, None], np.float32)
    return [{input_name: batch} for batch in batches]


def read_passages(repository: str, **options: Any) -> Samples:
    """Passages of English, each as one row of tokens that ends in some padding."""
    tokenizer = transformers.AutoTokenizer.from_pretrained(repository)
    options |= {"max_length": LENGTH, "padding": "max_length", "truncation": True}
    words = PROSE.read_text().split()
    passages = [" ".join(words[start : start + 70]) for start in range(0, 8 * 70, 70)]
    return [dict(tokenizer([text], return_tensors="np", **options)) for text in passages]


def export(example: zoo.Example, path: Path) -> None:
    """Export as Optimum does: by TorchScript, with a symbolic batch and sequence length."""
    models = {"export": lambda: example}
    folder = zoo.export("export", path.parent, legacy=True, dynamic=True, models=models)
    (folder / "model.onnx").rename(path)
    shutil.rmtree(folder)


def to_tensors(arrays: dict[str, Any]) -> zoo.Inputs:
    return {name: torch.from_numpy(array) for name, array in arrays.items()}


def minilm(path: Path, file: str = "model.onnx") -> Samples:
    shutil.copyfile(hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{file}"), path)
    return read_passages("sentence-transformers/all-MiniLM-L6-v2")


def encoder(repository: str, path: Path) -> Samples:
    model, samples = transformers.AutoModel.from_pretrained(repository), read_passages(repository)
    export(published.example(model, to_tensors(samples[0])), path)
    return samples


def convnet(name: str, path: Path) -> Samples:
    samples = read_photos("x")
    export((timm.create_model(name, pretrained=True), to_tensors(samples[0])), path)
    return samples


def distilbert(path: Path) -> Samples:
    export(published.sentiment(), path)
    return read_passages(published.SENTIMENT, return_token_type_ids=False)


def vit(path: Path) -> Samples:
    export(published.vit(), path)
    return read_photos("pixel_values")


def distilgpt2_step(path: Path) -> Samples:
    """One new token, with the key-value cache that a passage left."""
    with tempfile.TemporaryDirectory() as folder:
        exported = Path(folder, "model.onnx")
        export_distilgpt2(exported)
        onnx.save(onnx.load(exported), path)  # As one file, which the quantiser needs.
    # The 4-bit quantiser takes only a MatMul by an initializer. This model has Gemms, and a head
    # that transposes the table of embeddings.
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    model = ONNXModel(onnx.load(path))
    model.replace_gemm_with_matmul()
    model.save_model_to_file(path)

    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILGPT2)
    tokens = np.array([tokenizer.encode(" ".join(PROSE.read_text().split()[:LENGTH]))])
    session = open_onnxruntime(path, 2)
    empty = {spec.name: np.zeros((1, 12, 0, 64), np.float32) for spec in session.get_inputs()[1:]}
    _, *cache = session.run(None, {"input_ids": tokens[:, :LENGTH], **empty})
    return [{"input_ids": tokens[:, [LENGTH]], **dict(zip(empty, cache, strict=True))}]


def kokoro(path: Path) -> Samples:
    """A sentence for a model of speech. The style is seeded, and is none of the real voices."""
    repository = "onnx-community/Kokoro-82M-v1.0-ONNX"
    shutil.copyfile(hf_hub_download(repository, "onnx/model_quantized.onnx"), path)
    tokenizer = json.loads(Path(hf_hub_download(repository, "tokenizer.json")).read_bytes())
    ids = np.array([[tokenizer["model"]["vocab"][symbol] for symbol in f"${PHONEMES}$"]])
    style = 0.1 * np.random.default_rng(0).standard_normal((1, 256), np.float32)
    return [{"input_ids": ids, "style": style, "speed": np.ones(1, np.float32)}]


def minilm_o3(path: Path) -> Samples:
    """The fusions that Optimum asks of ONNX Runtime at its level O3."""
    samples = minilm(path)
    options = fusion_options.FusionOptions("bert")
    options.enable_embed_layer_norm, options.enable_gelu_approximation = False, True
    model = optimizer.optimize_model(str(path), "bert", 12, 384, options, opt_level=2)
    model.save_model_to_file(str(path))
    return samples


def dynamic(source: Source, path: Path, **options: Any) -> Samples:
    samples = source(path)
    quantization.quantize_dynamic(onnx.load(path), path, **options)
    return samples


def static(source: Source, path: Path, **options: Any) -> Samples:
    """Activations are unsigned unless the options differ, as ONNX Runtime prefers on x86."""
    samples = source(path)
    quantization.quant_pre_process(path, path, skip_symbolic_shape=True)
    reader = SimpleNamespace(get_next=partial(next, iter(samples), None))
    options = {"per_channel": True, "activation_type": QuantType.QUInt8} | options
    quantization.quantize_static(onnx.load(path), path, reader, **options)
    return samples


def four_bits(source: Source, path: Path, **options: Any) -> Samples:
    samples = source(path)
    quantizer = MatMulNBitsQuantizer(onnx.load(path), block_size=32, **options)
    quantizer.process()
    quantizer.model.save_model_to_file(str(path))
    return samples


def float16(source: Source, path: Path) -> Samples:
    samples = source(path)
    model = TransformerModel(onnx.load(path))
    model.convert_float_to_float16(use_symbolic_shape_infer=False, keep_io_types=True)
    model.save_model_to_file(str(path))
    return samples


bert = partial(encoder, "google-bert/bert-base-uncased")
minilm_l12 = partial(encoder, "sentence-transformers/all-MiniLM-L12-v2")
e5_small = partial(encoder, "intfloat/e5-small-v2")
resnet18 = partial(convnet, "resnet18.a1_in1k")
resnet50 = partial(convnet, "resnet50.a1_in1k")
mobilenet = partial(convnet, "mobilenetv2_100.ra_in1k")
efficientnet = partial(convnet, "efficientnet_b0.ra_in1k")

FILES: dict[str, Source] = {
    # In float32, for the compiler's own options.
    "minilm": minilm,
    "distilbert": distilbert,
    # Quantised dynamically. The convolution that makes ViT's patches becomes a ConvInteger.
    "minilm_int8_published": partial(minilm, file="model_quantized.onnx"),
    "minilm_int8": partial(dynamic, minilm),
    "bert_int8": partial(dynamic, bert),
    "distilbert_int8": partial(dynamic, distilbert, per_channel=True),
    "vit_uint8": partial(dynamic, vit, weight_type=QuantType.QUInt8),
    # Quantised statically.
    "resnet50_qdq": partial(static, resnet50),
    "mobilenet_qdq": partial(static, mobilenet),
    "efficientnet_qdq": partial(
        static, efficientnet, calibrate_method=CalibrationMethod.Percentile
    ),
    "resnet18_qdq_signed": partial(
        static, resnet18, per_channel=False, activation_type=QuantType.QInt8
    ),
    "mobilenet_qoperator": partial(static, mobilenet, quant_format=QuantFormat.QOperator),
    # Only its matmuls, since no 8-bit range holds both attention's scores and their mask.
    "minilm_l12_qdq": partial(static, minilm_l12, op_types_to_quantize=["MatMul"]),
    # Weights in 4 bits. Accuracy level 4 lets a matmul quantise its activations to 8 bits.
    "minilm_q4": partial(four_bits, minilm, is_symmetric=True, accuracy_level=4),
    "e5_q4_no_level": partial(four_bits, e5_small, is_symmetric=True),
    "distilgpt2_q4_step": partial(
        four_bits, distilgpt2_step, accuracy_level=4, op_types_to_quantize=("MatMul", "Gather")
    ),
    # In float16, with inputs and outputs in float32.
    "minilm_fp16": partial(float16, minilm),
    "resnet18_fp16": partial(float16, resnet18),
    # With ONNX Runtime's fused ops.
    "minilm_o3": minilm_o3,
    "kokoro_int8": kokoro,
}


def write(name: str, folder: Path) -> None:
    warnings.simplefilter("ignore")
    logging.disable(logging.WARNING)  # The quantisers log each node.
    folder.mkdir(parents=True, exist_ok=True)
    inputs, *_ = FILES[name](folder / "model.onnx")
    session = open_onnxruntime(folder / "model.onnx", 2, exact=True)
    names = [spec.name for spec in session.get_outputs()]
    outputs = dict(zip(names, session.run(None, inputs), strict=True))
    np.savez(folder / "inputs.npz", **inputs)
    np.savez(folder / "expected.npz", **outputs)
