"""PyTorch's exports, published models with their real weights, and many other families."""

import families
import numpy as np
import published
import pytest
import torch
import transformers
import zoo
from decoder_exports import DISTILGPT2, export_distilgpt2
from huggingface_hub import hf_hub_download
from models import BUILD, assert_close, ints, run, run_onnxruntime

import dropforge

pytestmark = pytest.mark.filterwarnings(
    "ignore:::torch", "ignore:::torchvision", "ignore:::timm", "ignore:::transformers"
)
TOLERANCE = 2e-4
# These models amplify rounding. ONNX Runtime differs from PyTorch by 1.6e-4 and 7e-4 on them, and
# Dropforge by twice that.
WIDER_TOLERANCES = {"bert_base": 6e-4, "whisper_encoder": 3e-3}
STATIC, LEGACY, DYNAMIC = {}, {"legacy": True}, {"dynamic": True}
BOTH = LEGACY | DYNAMIC

# What PyTorch 2.10 cannot export, or exports as a file that ONNX Runtime rejects too.
NO_EXPORT = [
    ("lstm_lm", DYNAMIC), ("whisper_decoder", BOTH), ("eva02_tiny_patch14_224", BOTH),
    ("volo_d1_224", BOTH), ("mamba", BOTH), ("faster_rcnn", STATIC),
    ("mask_rcnn", STATIC), ("t5", STATIC),
]  # fmt: skip


def list_exports(models, *ways):
    return [
        pytest.param(models, name, way, id="-".join([name, *way]))
        for name in models
        for way in ways
        if (name, way) not in NO_EXPORT
    ]


@pytest.mark.parametrize(
    ("models", "name", "way"),
    [
        *list_exports(zoo.ZOO, STATIC, LEGACY, DYNAMIC, BOTH),
        *list_exports(published.MODELS, STATIC, BOTH),
        *list_exports(families.MODELS, STATIC, BOTH),
    ],
)
def test_export(models, name, way):
    folder = zoo.export(name, BUILD / "models", models=models, **way)
    session = dropforge.Session(dropforge.compile(folder / "model.onnx"))
    given = np.load(folder / "inputs.npz")
    inputs = {spec.name: given[spec.name] for spec in session.get_inputs()}
    expected = list(np.load(folder / "expected.npz").values())
    assert all(np.isfinite(x).all() and x.std() > 0 for x in expected if x.dtype.kind == "f")
    found, tolerance = session.run(None, inputs), WIDER_TOLERANCES.get(name, TOLERANCE)
    if name == "mask_rcnn":
        # With random weights it amplifies rounding: ONNX Runtime too differs from PyTorch by 2e-3
        # of the largest value.
        for ours, theirs in zip(found, expected, strict=True):
            assert_close([ours], [theirs], 4e-3, floor=abs(theirs).max())
    else:
        assert_close(found, expected, tolerance)

    if "dynamic" in way and models is zoo.ZOO:
        # PyTorch's new exporter writes a transformer's example batch of 1 into its reshapes.
        batch = 1 if way == DYNAMIC and "attention_mask" in inputs else 3
        other = {
            name: np.concatenate([x[:1]] * batch)[:, : 19 if x.dtype.kind == "i" else None]
            for name, x in inputs.items()
        }
        assert_close(
            session.run(None, other), run_onnxruntime(folder / "model.onnx", other), tolerance
        )


def test_the_reviews_get_their_sentiments():
    folder = zoo.export("sentiment", BUILD / "models", models=published.MODELS)
    (logits,) = run(folder / "model.onnx", dict(np.load(folder / "inputs.npz")))
    assert logits.argmax(1).tolist() == [1, 0]


def make_sentences(*shape):
    random, mask = np.random.default_rng(0), np.ones(shape, np.int64)
    mask[-1, shape[1] // 2 :] = 0
    return {
        "input_ids": random.integers(30522, size=shape),
        "attention_mask": mask,
        "token_type_ids": random.integers(2, size=shape),
    }


def test_published_minilm_serves_every_size_with_one_module():
    path = hf_hub_download("Xenova/all-MiniLM-L6-v2", "onnx/model.onnx")
    session = dropforge.Session(dropforge.compile(path))
    for shape in [(1, 7), (3, 61), (1, 512)]:
        inputs = make_sentences(*shape)
        assert_close(session.run(None, inputs), run_onnxruntime(path, inputs), TOLERANCE)
    with pytest.raises(dropforge.Error, match="sequence_length <= 512"):
        session.run(None, make_sentences(1, 513))


def test_quantised_minilm():
    """A last bit can move an activation to the next of 256 levels, and later layers spread that.

    So the bound is the quantisation's own: the result must be nearer to ONNX Runtime's than that is
    to the float32 model's. test_integer_matmuls.py checks that the sums are exact.
    """
    path, exact = (
        hf_hub_download("Xenova/all-MiniLM-L6-v2", f"onnx/{name}.onnx")
        for name in ("model_quantized", "model")
    )
    session = dropforge.Session(dropforge.compile(path))
    for shape in [(1, 7), (3, 61), (1, 256)]:
        inputs = make_sentences(*shape)
        (ours,), (theirs,) = session.run(None, inputs), run_onnxruntime(path, inputs)
        noise = np.linalg.norm(theirs - run_onnxruntime(exact, inputs)[0])
        assert np.linalg.norm(ours - theirs) < 0.6 * noise


def test_a_piper_voice():
    """Its audio's length depends on the run. Without noise it is not random."""
    path = hf_hub_download(
        "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
    )
    session = dropforge.Session(dropforge.compile(path), seed=0)
    sounds = [20, 59, 24, 120, 27, 100, 3, 35, 120, 62, 24, 17]
    hello = [1, 0, *(part for sound in sounds for part in (sound, 0)), 2]
    for length, slowness in [(len(hello), 1), (15, 1.5)]:
        inputs = {
            "input": ints(*hello[:length])[None],
            "input_lengths": ints(length),
            "scales": np.float32([0, slowness, 0]),
        }
        expected = run_onnxruntime(path, inputs)
        # With and without its optimisations, ONNX Runtime differs from itself by 1.2e-4 of the
        # loudest sample.
        assert_close(session.run(None, inputs), expected, 5e-4, floor=abs(expected[0]).max())
    (noisy,) = session.run(None, inputs | {"scales": np.float32([0.667, 1.5, 0.8])})
    assert 0.5 < noisy.std() / expected[0].std() < 2 and 0.5 < noisy.size / expected[0].size < 2


def test_distilgpt2_generates_the_same_tokens_with_its_cache():
    path = BUILD / "models" / "distilgpt2.onnx"
    if not path.exists():
        path.parent.mkdir(exist_ok=True)
        export_distilgpt2(path)
    session = dropforge.Session(dropforge.compile(path))
    tokenizer = transformers.AutoTokenizer.from_pretrained(DISTILGPT2)
    model = transformers.AutoModelForCausalLM.from_pretrained(DISTILGPT2)
    for text in ["Alan Turing theorized that computers would one day", "In"]:
        tokens = tokenizer.encode(text)
        reference = model.generate(
            torch.tensor([tokens]), max_new_tokens=40, do_sample=False, eos_token_id=None,
            pad_token_id=0, output_logits=True, return_dict_in_generate=True,
        )  # fmt: skip
        cache = {spec.name: np.zeros((1, 12, 0, 64), "f") for spec in session.get_inputs()[1:]}
        for expected in reference.logits:
            logits, *present = session.run(None, {"input_ids": ints(*tokens)[None], **cache})
            assert_close([logits], [expected.numpy()], TOLERANCE)
            cache, tokens = dict(zip(cache, present, strict=True)), [logits.argmax()]
            assert tokens == [expected.argmax()]
