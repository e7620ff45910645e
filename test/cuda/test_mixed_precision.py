"""`precision` on the simulated GPU, beside PyTorch's autocast."""

import copy

import numpy as np
import pytest
import torch
from models import assert_close, normal, parse, run
from torch import nn

import dropforge

pytestmark = pytest.mark.usefixtures("stand_in")
GPU = {"target": "cuda", "gpu_arch": "sm_90"}


class Network(nn.Module):
    """A residual block with BatchNorm, and then a transformer's layer over its pixels."""

    def __init__(self):
        super().__init__()
        self.stem = nn.Sequential(nn.Conv2d(2, 8, 3, padding=1), nn.ReLU(), nn.MaxPool2d(2))
        self.block = nn.Sequential(nn.Conv2d(8, 8, 3, padding=1, bias=False), nn.BatchNorm2d(8))
        self.norm, self.projection, self.head = nn.LayerNorm(8), nn.Linear(8, 24), nn.Linear(8, 3)

    def forward(self, x):
        x = self.stem(x)
        x = (x + self.block(x)).relu().flatten(2).transpose(1, 2)
        heads = self.projection(self.norm(x)).unflatten(2, (6, 4)).transpose(1, 2)
        mixed = nn.functional.scaled_dot_product_attention(*heads.chunk(3, 1))
        return self.head(nn.functional.gelu(x + mixed.transpose(1, 2).flatten(2)).mean(1))


def test_training_is_as_near_to_float32_as_with_autocast():
    torch.manual_seed(0)
    model, x, labels = Network(), torch.randn(4, 2, 4, 4), torch.tensor([0, 1, 2, 0])

    def train_in_torch(is_mixed):
        own = copy.deepcopy(model)
        optimizer = torch.optim.SGD(own.parameters(), 0.1)
        for _ in range(5):
            with torch.autocast("cpu", torch.float16, is_mixed):
                loss = nn.functional.cross_entropy(own(x), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
            yield loss.item()

    exact, autocast = (np.array([*train_in_torch(is_mixed)]) for is_mixed in (False, True))
    options = {"mode": "training", "loss": "cross-entropy", "optimizer": "sgd", **GPU}
    module = dropforge.compile(model, (x,), precision="float16", **options)
    trainer = dropforge.Trainer(module, lr=0.1)
    found = np.array([trainer.step({"x": x, "labels": labels}) for _ in exact])
    assert exact[-1] < 0.9 * exact[0]
    assert 0 < abs(found - exact).max() < 3 * abs(autocast - exact).max()


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_masks_and_a_residual_stream_keep_their_range(precision):
    graph = """(float[2, 4] x, float[2, 4] stream, bool[2, 4] seen) => (p, q, sum, twice, large) {
        h = MatMul(x, w)  masked = Where(seen, h, lowest)  p = Softmax(masked)
        l = LogSoftmax(masked)  g = MatMul(x, v)  biased = Add(g, hidden)  q = Softmax(biased)
        sum = Add(stream, h)  twice = Add(sum, l)  large = MatMul(x, huge) }"""
    lowest, eye = np.finfo(np.float32).min, np.eye(4, dtype=np.float32)
    model = parse(
        graph, w=eye, v=2 * eye, lowest=lowest, hidden=np.full(4, lowest), huge=2**20 * eye
    )
    x = np.float32([[1, 2, 3, 4], [0, -1, 2, 1]])
    feed = {"x": x, "stream": 1e6 * normal(2, 4), "seen": np.array([[True] * 4, [False] * 4])}
    assert_close(run(model, feed, precision=precision, **GPU), run(model, feed), 1e-6)


def test_a_maximum_finds_its_element_after_an_average_pool():
    """The gradient compares the maximum with the stored pool, so both must see it rounded."""
    x, w = normal(4, 6, 8), normal(8, 8)
    model = parse(
        """(float[4, 6, 8] x) => (float[4, 1, 7] y) {
            h = MatMul(x, w)  p = AveragePool<kernel_shape=[2]>(h)  y = ReduceMax(p, axes) }""",
        w=w,
        axes=[1],
    )
    module = dropforge.compile(model, mode="training", loss="mse", precision="float16", **GPU)
    trainer = dropforge.Trainer(module)
    trainer.backward({"x": x, "labels": np.zeros((4, 1, 7), "f")})
    weight = torch.tensor(w, requires_grad=True)
    nn.functional.avg_pool1d(torch.tensor(x) @ weight, 2, 1).amax(1).square().mean().backward()
    assert_close([trainer.gradients()["w"]], [weight.grad.numpy()], 1e-2)
