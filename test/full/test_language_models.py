"""SmolLM2-135M-Instruct in three files, and the example that chats with it."""

import functools
import re
import subprocess

import numpy as np
import pytest
from decoders import FedBack, SharedBuffers, Stateful
from engines import open_onnxruntime
from language_models import FILES, FLOAT_FILES, STATE, find_file, read_prompt
from models import ROOT

import dropforge


@pytest.fixture(scope="module")
def load_stateful():
    """Makes a new decoder of a file, which is compiled only once."""

    @functools.cache
    def compile_file(file):
        return dropforge.compile(find_file(file) / "model.onnx", state=STATE)

    return lambda file: Stateful(dropforge.Session(compile_file(file)))


def open_peer(file):
    return open_onnxruntime(find_file(file) / "model.onnx", 2, exact=True)


def feed_in_pieces(decoder, tokens, cuts):
    *_, logits = (decoder.feed(piece.tolist()) for piece in np.split(np.array(tokens), cuts))
    return logits


def assert_same_logits(file, found, expected):
    """The 4-bit file rounds its activations to 8 bits, which turns a last bit into a whole step."""
    tolerance = 2e-4 if file in FLOAT_FILES else 0.08
    assert abs(found - expected).max() <= tolerance * abs(expected).max()


@pytest.mark.parametrize("file", FLOAT_FILES)
def test_greedy_tokens_are_onnx_runtimes(file, load_stateful):
    peer, stateful = FedBack(open_peer(file)), load_stateful(file)
    fed_back = FedBack(dropforge.Session(dropforge.compile(find_file(file) / "model.onnx")))
    for length in 1, 300:
        prompt = read_prompt(length)
        expected = peer.generate(prompt, 40)
        assert stateful.generate(prompt, 40) == expected
        assert fed_back.generate(prompt, 40) == expected


@pytest.mark.parametrize("file", FILES)
def test_a_prompt_gives_the_same_logits_whole_in_pieces_and_after_a_rewind(file, load_stateful):
    decoder, prompt = load_stateful(file), read_prompt(300)
    whole = decoder.feed(prompt)
    assert_same_logits(file, whole, FedBack(open_peer(file)).feed(prompt))

    decoder.reset()
    assert_same_logits(file, feed_in_pieces(decoder, prompt, [1, 2, 19, 150, 299]), whole)

    decoder.rewind(77)
    decoder.feed(prompt[::-1])
    decoder.rewind(77)
    assert_same_logits(file, decoder.feed(prompt[77:]), whole)


@pytest.fixture(scope="module")
def long_prompt():
    """8,000 tokens and their logits. ONNX Runtime reads pieces, to keep its scores small."""
    prompt = read_prompt(8000)
    peer = SharedBuffers(open_peer("genai"), len(prompt))
    return prompt, feed_in_pieces(peer, prompt, range(500, len(prompt), 500))


@pytest.mark.parametrize("file", FLOAT_FILES)
def test_a_prompt_of_8000_tokens_runs_whole(file, load_stateful, long_prompt):
    prompt, expected = long_prompt
    assert_same_logits(file, load_stateful(file).feed(prompt), expected)


def test_the_example_answers_and_remembers_earlier_turns(tmp_path):
    command = [ROOT / "scripts" / "example", "generate_text", tmp_path, "--tokens=40"]
    output = subprocess.check_output([*command, "What is the capital of France?"], text=True)
    assert "Paris" in output and re.search(r"\[\d+ tokens, \d+ a second\]", output)

    (path,) = tmp_path.glob("*/model.onnx")
    built = path.stat().st_mtime_ns
    turns = "My dog is called Biscuit.\nWhat is my dog called?\n"
    output = subprocess.check_output(command, input=turns, text=True)
    _, _, second, _ = output.split("> ")
    assert "Biscuit" in second
    assert path.stat().st_mtime_ns == built
