"""The ops whose plain export has another value or gradient than PyTorch's, at their hard points."""

import math

import numpy as np
import pytest
import torch
from torch import nn
from torch.nn import functional

import dropforge

# A row of zeros, ties within and between rows, and the bounds of the usual clamps.
KINKS = torch.tensor([[0.0, 0, 0, 0], [1, 1, -3, 3], [1, 1, -3, 3], [6, -1, 6, 0.5], [2, 2, 2, 2]])
EXTREMES = torch.tensor([[-200.0, 200, -30, 30], [-1e-6, 1e-6, 0, 0.5]])
REPEATS, LABELS = torch.tensor([0, 2, 0, 0, 2]), torch.tensor([3, -100, 0, 1, 1])
OFFSETS = torch.tensor([0, 2, 2, 5])  # Two of the bags are empty.
NEGATIVE = torch.tensor([-1, 0, -2])
SOFT = torch.linspace(0, 1, 20).reshape(5, 4)
WEIGHTS = torch.tensor([0.5, 1, 2, 3])
NO_KEYS = torch.ones(5, 5).tril(-1) > 0
HEADS = nn.MultiheadAttention(4, 2).requires_grad_(False)


def assign(x):
    y = torch.ones(3, 4)
    y[REPEATS] = x * 0 + x[:1] + x - x.detach()  # The values agree, so any write may win.
    return y


def add_in_place(x):
    y = x[:3] * 2
    y.index_add_(0, REPEATS, x, alpha=3)
    return y


def attend(x, mask):
    return functional.scaled_dot_product_attention(*[x[None, None] / 4] * 3, mask)


AT_KINKS = {
    "std": lambda x: x.std(1),
    "std_mean": lambda x: sum(torch.std_mean(x, 1, correction=0, keepdim=True)),
    "cdist": lambda x: torch.cdist(x, x),
    "cdist_1": lambda x: torch.cdist(x, x.flip(1), 1),
    "cdist_3": lambda x: torch.cdist(x, x, 3),
    "cdist_inf": lambda x: torch.cdist(x, x, math.inf),
    "dist": lambda x: torch.dist(x[1], x[2], 3),
    "norm": lambda x: x.norm(dim=1) + x.norm(1, 1) + x.norm(3, 1) + x.norm(math.inf, 1),
    "vector_norm": lambda x: torch.linalg.vector_norm(x, 1.5, -1),
    "norm_in_float64": lambda x: x.norm(3, 1, dtype=torch.float64).float(),
    "frobenius_norm": lambda x: torch.frobenius_norm(x, [1]),
    "matrix_norm": lambda x: torch.linalg.matrix_norm(x[:1]) + torch.linalg.norm(x, 1),
    "normalize": lambda x: functional.normalize(x, 3, eps=0.1),
    "pairwise_distance": lambda x: functional.pairwise_distance(x, x.flip(0), 3, 0.1),
    "cosine_similarity": lambda x: functional.cosine_similarity(x, SOFT, eps=0.5),
    "max": lambda x: x.max(1).values + x.min(dim=1)[0] * 2,
    "max_of_all": lambda x: x.max() + x.min() * 2,
    "stable_sort": lambda x: x.sort(dim=1, stable=True).values + x.argsort(stable=True),
    "amax": lambda x: x.amax(1) + x.amin(1) * 2,
    "maximum": lambda x: torch.maximum(x, torch.ones(4)) + torch.min(x, x.flip(0)),
    "global_max_pool": lambda x: functional.adaptive_max_pool1d(x[None], 1),
    "adaptive_pools": lambda x: (
        functional.adaptive_max_pool1d(x[None], 2)
        + functional.adaptive_avg_pool3d(x[None, None], (1, None, 2))
    ),
    "max_pool": lambda x: functional.max_pool1d(x[None], 2),
    "clamp": lambda x: x.clamp(0, 1) + x.clamp(x[1], x[4]) + x.clamp_min(x[2]),
    "hardtanh": lambda x: functional.hardtanh(x) + functional.relu6(x * 1, inplace=True),
    "hardsigmoid": functional.hardsigmoid,
    "hardswish": functional.hardswish,
    "leaky_relu": lambda x: functional.leaky_relu(x, 0.2),
    "prelu": lambda x: functional.prelu(x, x[1]),
    "elu": lambda x: functional.elu(x, 0.5) + functional.selu(x) + functional.celu(x, 2),
    "shrink": lambda x: functional.softshrink(x, 1) + functional.hardshrink(x, 1),
    "softplus": lambda x: functional.softplus(x, 2, 1),
    "logit": lambda x: torch.logit(x / 4, 0.25),
    "xlogy": lambda x: torch.xlogy(SOFT, x.abs() + SOFT + 0.5),
    "atan2": lambda x: torch.atan2(x[1:] - 1, x[1:].flip(1) - 1.5),
    "remainder": lambda x: x % 0.1 + x % -2 + x.remainder(x.flip(1) + 0.75),
    "floor_of_quotient": lambda x: x + torch.div(x, x.flip(1) + 0.75, rounding_mode="floor"),
    "roll": lambda x: x.roll((7, -5), (0, 1)) + x.roll(23),
    "broadcast_copy": lambda x: x.new_zeros(2, 5, 4).copy_(x),
    "distributions": lambda x: torch.distributions.Normal(x, x.exp()).log_prob(SOFT),
    "index_add": lambda x: torch.zeros(3, 4).index_add(0, REPEATS, x),
    "index_add_in_place": add_in_place,
    "index_put": lambda x: x[:3].index_put((REPEATS,), x, accumulate=True),
    "index_put_pairs": lambda x: x.index_put((REPEATS, REPEATS - 3), x[:, 0], accumulate=True),
    "assign": assign,
    "scatter": lambda x: x[:3].scatter(0, torch.ones(2, 4, dtype=torch.int64), x[1:3]),
    "index_copy": lambda x: x[:3].index_copy(0, torch.tensor([1, 1]), x[1:3]),
    "negative_indices": lambda x: x[NEGATIVE, NEGATIVE],
    "by_frequency": lambda x: functional.embedding(REPEATS, x, scale_grad_by_freq=True),
    "padding": lambda x: functional.embedding(REPEATS, x, -3, scale_grad_by_freq=True),
    "bags": lambda x: functional.embedding_bag(REPEATS[:4].view(2, 2), x),
    "weighted_bags": lambda x: functional.embedding_bag(
        REPEATS, x, OFFSETS, mode="sum", per_sample_weights=x[:, 1], include_last_offset=True
    ),
    "padded_bags": lambda x: functional.embedding_bag(REPEATS, x, OFFSETS, padding_idx=-3),
    "largest_of_bags": lambda x: functional.embedding_bag(REPEATS + 1, x, OFFSETS, mode="max"),
    "rrelu": functional.rrelu,
    "detach": lambda x: x * x.detach() + torch.detach(x.exp()),
    "attention_to_nothing": lambda x: attend(x, NO_KEYS) + attend(x, NO_KEYS.float().log()),
    "heads_with_no_keys": lambda x: HEADS(x, x, x, need_weights=False, attn_mask=~NO_KEYS)[0],
    "causal_groups": lambda x: functional.scaled_dot_product_attention(
        x.T.reshape(1, 4, 5, 1), *[x.T.reshape(1, 2, 10, 1)] * 2, is_causal=True, enable_gqa=True
    ),
    "rms_norm": lambda x: functional.rms_norm(x, [4], x[1], 0.1),
    "batch_norm": lambda x: functional.batch_norm(x, None, None, x[1], x[3], True),
    "label_smoothing": lambda x: functional.cross_entropy(x, LABELS, WEIGHTS, label_smoothing=0.2),
    "one_example": lambda x: functional.cross_entropy(x[1], LABELS[0], WEIGHTS),
    "gaussian": lambda x: functional.gaussian_nll_loss(x, SOFT, x.abs(), full=True, eps=0.75),
    "soft_labels": lambda x: functional.cross_entropy(x, SOFT, WEIGHTS),
    "binary_cross_entropy": lambda x: functional.binary_cross_entropy((x + 3.5) / 10, SOFT),
    "kl_div": lambda x: functional.kl_div(x, SOFT, reduction="batchmean"),
    "huber": lambda x: functional.huber_loss(x, SOFT.round(), delta=2, reduction="none"),
    "smooth_l1": lambda x: functional.smooth_l1_loss(x, SOFT, beta=2) + functional.l1_loss(x, SOFT),
    "margins": lambda x: (
        functional.margin_ranking_loss(x, x.flip(0), SOFT.round() * 2 - 1)
        + functional.hinge_embedding_loss(x, SOFT.round() * 2 - 1)
        + functional.soft_margin_loss(x, SOFT.round() * 2 - 1)
    ),
    "triplet": lambda x: functional.triplet_margin_loss(x, x.flip(0), SOFT, swap=True),
    "triplet_by_distance": lambda x: functional.triplet_margin_with_distance_loss(x, x, SOFT),
}
AT_EXTREMES = {
    "multilabel": lambda x: functional.multilabel_soft_margin_loss(x, SOFT[:2]),
    "logsigmoid": functional.logsigmoid,
    "bce_with_logits": lambda x: functional.binary_cross_entropy_with_logits(
        x, SOFT[:2], pos_weight=WEIGHTS, reduction="none"
    ),
    "logaddexp": lambda x: torch.logaddexp(x, x.flip(1)),
    "log1p": lambda x: x.abs().log1p() * 1e6,
    "expm1": lambda x: (x / 100).expm1() * 1e6,
}
CASES = {
    **{name: (function, KINKS) for name, function in AT_KINKS.items()},
    **{name: (function, EXTREMES) for name, function in AT_EXTREMES.items()},
}


class Shifted(nn.Module):
    """The function of the input plus a parameter of zeros, whose gradient is the input's."""

    def __init__(self, function, like):
        super().__init__()
        self.function, self.shift = function, nn.Parameter(torch.zeros_like(like))

    def forward(self, x):
        y = self.function(x + self.shift)
        return (y.flatten() * (1 + torch.arange(y.numel()) / 16)).sum(), y


@pytest.mark.filterwarnings("ignore:.*frobenius_norm is deprecated")
@pytest.mark.parametrize("name", CASES)
def test_values_and_gradients_are_pytorchs(name):
    """The example is an ordinary point, so that `compile` cannot have checked the hard ones."""
    torch.manual_seed(0)
    function, x = CASES[name]
    model = Shifted(function, x)
    options = {"mode": "training", "loss": "output:output_0", "dynamic_axes": {}}
    trainer = dropforge.Trainer(dropforge.compile(model, torch.rand_like(x), **options))
    loss, y = model(x)
    loss.backward()
    assert model.shift.grad.isfinite().all()
    np.testing.assert_allclose(trainer.evaluate({"x": x})[1], y.detach(), 1e-4, 1e-5)
    trainer.backward({"x": x})
    np.testing.assert_allclose(trainer.gradients()["shift"], model.shift.grad, 1e-4, 1e-5)


@pytest.mark.parametrize(
    "name", ["logsigmoid", "index_add", "index_put", "negative_indices", "pairwise_distance"]
)
def test_inference_has_pytorchs_values(name):
    function, x = CASES[name]
    model = Shifted(function, x)
    session = dropforge.Session(dropforge.compile(model, torch.rand_like(x), dynamic_axes={}))
    np.testing.assert_allclose(session.run(None, {"x": x})[1], model(x)[1].detach(), 1e-4, 1e-5)


class Applying(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, x):
        return self.function(x)


def assert_agrees(function, example, *others, **options):
    session = dropforge.Session(dropforge.compile(Applying(function), example, **options))
    for x in others:
        expected = function(x)
        expected = expected if isinstance(expected, tuple) else [expected]
        for found, wanted in zip(session.run(None, {"x": x}), expected, strict=True):
            torch.testing.assert_close(torch.from_numpy(found), wanted, equal_nan=True)


def divide(x):
    y = x.flip(1) * 2 + 1
    quotient, rest = x.clone(), x.clone()
    quotient //= 3
    rest %= 3
    return (
        *(x // 2, x // y, 7 // y, x // 0.1, quotient, torch.floor_divide(x, y)),
        *(x.div(y, rounding_mode="floor"), x.div(y, rounding_mode="trunc")),
        *(x % 3, x % y, 7 % y, x % 0.1, rest, x.fmod(y), x.fmod(3)),
        *(x.any(1), x.all(1), x.any(), torch.all(x, dim=0, keepdim=True), x[:, :0].any(1)),
    )


def shift(x):
    counts, y = torch.tensor([0, 1, 6, 7], dtype=x.dtype), x.clone()
    y >>= 2
    return x >> 1, x >> 7, x >> counts, y, torch.bitwise_right_shift(x, 3), x << 1


SIGNED = torch.tensor([[1, -1, 2, -2], [-3, 0, -7, 6], [0, 0, 0, 0], [-128, 127, -6, 5]])


@pytest.mark.parametrize("dtype", ["int64", "int8", "uint8", "float32", "float16"])
def test_divisions_and_truth_with_negative_values(dtype):
    x = SIGNED.to(getattr(torch, dtype))
    others = [x, x / 8] if x.is_floating_point() else [x]
    assert_agrees(divide, torch.ones_like(x), *others)
    if not x.is_floating_point():
        assert_agrees(shift, torch.ones_like(x), x)


def halve_in_place(x):
    length = x.shape[1]
    length //= 2
    return x[:, :length]


SIZES = {
    "half": lambda x: x[:, : x.shape[1] // 2],
    "half_in_place": halve_in_place,
    "shift": lambda x: x[:, : x.shape[1] >> 1],
    "ceiling": lambda x: x[:, : -(-x.shape[1] // 4)],
    "negative": lambda x: x * ((x.shape[1] - 6) // 4),
    "padded": lambda x: functional.pad(x, (0, -x.shape[1] % 4)),
    "by_a_size": lambda x: x.reshape(-1, x.numel() // x.shape[0]),
    "roll": lambda x: x + x.roll(5, 1) + x.roll(-4, -1) + x.roll(x.shape[1] // 2, 1),
}


@pytest.mark.parametrize("name", SIZES)
def test_arithmetic_on_symbolic_sizes(name):
    example, *others = (torch.randn(2, length) for length in (8, 2, 3, 5, 10))
    axes = {"x": {0: "batch", 1: "length"}}
    assert_agrees(SIZES[name], example, *others, dynamic_axes=axes)
    # A size that was not folded would be read from a tensor in each run.
    graph = dropforge.compile(Applying(SIZES[name]), example, dynamic_axes=axes, emit="graph").text
    assert "df.binary div" not in graph
