"""The generator and its statistics. Every test is seeded, and allows five standard errors."""

import os

import numpy as np
import pytest
from models import parse, run
from philox import draw, philox

import dropforge

pytestmark = pytest.mark.usefixtures("target")

ONES = np.ones((64, 128, 128), np.float32)


@pytest.mark.parametrize(
    ("counter", "key", "answer"),
    [
        ("0 0 0 0", "0 0", "6627e8d5 e169c58d bc57ac4c 9b00dbd8"),
        (
            "ffffffff ffffffff ffffffff ffffffff",
            "ffffffff ffffffff",
            "408f276d 41c83b0e a20bc7c6 6d5451fd",
        ),
        (
            "243f6a88 85a308d3 13198a2e 03707344",
            "a4093822 299f31d0",
            "d16cfe09 94fdcceb 5001e420 24126ea1",
        ),
    ],
)
def test_the_reference_gives_the_published_answers(counter, key, answer):
    """The known answers of Random123. Kernels are compared with this reference, bit for bit."""
    counter, key, answer = (
        [int(word, 16) for word in text.split()] for text in (counter, key, answer)
    )
    assert philox(counter, key)[0].tolist() == answer


@pytest.fixture(scope="module")
def two_sites():
    graph = """(float[64,128,128] x, float r) => (float[] a, float[] b) {
        a = Dropout(x, r)
        b = Dropout(x, r) }"""
    return dropforge.compile(parse(graph), mode="training")


def sample(session, ratio=0.5):
    return session.run(None, {"x": ONES, "r": np.float32(ratio)})


def assert_uncorrelated(a, b):
    assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 5 / np.sqrt(a.size)


@pytest.mark.parametrize("ratio", [0.001, 0.1, 0.5, 0.9])
def test_dropped_share_and_scale(two_sites, ratio):
    y, _ = sample(dropforge.Session(two_sites, seed=3), ratio)
    assert abs((y == 0).mean() - ratio) < 5 * np.sqrt(ratio * (1 - ratio) / y.size)
    np.testing.assert_allclose(y[y != 0], 1 / (1 - ratio), rtol=1e-6)


def test_extreme_ratios_are_not_rounded_away(two_sites):
    session = dropforge.Session(two_sites, seed=3)
    assert 0 < (sample(session, 1e-7)[0] == 0).sum() < 50
    assert 0 < (sample(session, 1 - 1e-7)[0] != 0).sum() < 50


@pytest.mark.parametrize("axis", [0, 1, 2])
def test_no_correlation_along_an_axis(two_sites, axis):
    y = np.moveaxis(sample(dropforge.Session(two_sites, seed=4))[0], axis, 0)
    for lag in (1, 2, 8, 32):
        assert_uncorrelated(y[:-lag], y[lag:])


def test_sites_steps_streams_and_seeds_are_independent(two_sites):
    session = dropforge.Session(two_sites, seed=5)
    others = [dropforge.Session(two_sites, seed=5, stream=1), dropforge.Session(two_sites, seed=6)]
    masks = [mask for source in [session, session, *others] for mask in sample(source)]
    for index, mask in enumerate(masks):
        for earlier in masks[:index]:
            assert_uncorrelated(mask, earlier)


def test_unseeded_sessions_differ_and_can_be_repeated(two_sites):
    first, second = dropforge.Session(two_sites), dropforge.Session(two_sites)
    y = sample(first)[0]
    assert not np.array_equal(y, sample(second)[0])
    np.testing.assert_array_equal(y, sample(dropforge.Session(two_sites, seed=first.seed))[0])


def test_a_forked_child_draws_its_own_seed(two_sites, tmp_path):
    session = dropforge.Session(two_sites, threads=2)
    if (child := os.fork()) == 0:
        np.save(tmp_path / "child.npy", sample(session)[0])
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert not np.array_equal(np.load(tmp_path / "child.npy"), sample(session)[0])


@pytest.mark.parametrize(
    ("onnx_type", "words", "precision"), [(1, "<u4", 24), (11, "<u8", 53), (10, "<u4", 11)]
)
def test_uniform_takes_the_documented_bits(onnx_type, words, precision):
    model = parse(f"() => (float[] y) {{ y = RandomUniform<shape=[7,33], dtype={onnx_type}>() }}")
    bits = draw((7, 33), words, seed=8) >> (8 * np.dtype(words).itemsize - precision)
    np.testing.assert_array_equal(run(model, {}, seed=8)[0], bits / 2.0**precision)


def generate(node, x):
    model = parse(f"(float[a,b] x) => (float[] y) {{ y = {node} }}")
    return run(model, {"x": np.asarray(x, np.float32)}, seed=9)[0]


def test_uniform_range():
    y = generate("RandomUniformLike<low=-2.0, high=6.0, seed=1.5>(x)", np.zeros((500, 500)))
    counts, _ = np.histogram(y, bins=8, range=(-2, 6))
    assert counts.sum() == y.size
    np.testing.assert_allclose(counts, y.size / 8, atol=5 * np.sqrt(y.size / 8))


@pytest.mark.parametrize("node", ["RandomNormalLike<{}>(x)", "RandomNormal<shape=[500,500], {}>()"])
def test_normal_distribution(node):
    z = (generate(node.format("mean=3.0, scale=2.0"), np.zeros((500, 500))) - 3) / 2
    for point, share in [(-2, 0.02275), (-1, 0.15866), (0, 0.5), (1, 0.84134), (3, 0.99865)]:
        assert abs((z < point).mean() - share) < 5 * np.sqrt(share * (1 - share) / z.size)


def test_bernoulli():
    y = generate("Bernoulli<dtype=6>(x)", np.tile([0, 0.2, 0.7, 1], (40_000, 1)))
    assert y.dtype == np.int32
    assert y[:, 0].max() == 0 and y[:, 3].min() == 1
    np.testing.assert_allclose(y.mean(0), [0, 0.2, 0.7, 1], atol=5 * 0.5 / 200)


def test_multinomial():
    shares = np.array([[0.1, 0.6, 0, 0.3], [0.25] * 4])
    with np.errstate(divide="ignore"):
        y = generate("Multinomial<sample_size=40000>(x)", np.log(shares) + 7)
    assert y.dtype == np.int32
    assert 2 not in y[0]
    np.testing.assert_allclose(
        [np.bincount(row) / row.size for row in y], shares, atol=5 * 0.5 / 200
    )
