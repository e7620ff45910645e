"""Attention in ONNX's plain ops with any of its features, and the same in PyTorch, in float64."""

from dataclasses import dataclass

import numpy as np
import torch
from models import assert_close, ints, normal, parse
from onnx import TensorProto, helper
from philox import dropout_mask

import dropforge

LOWEST = float(np.finfo(np.float32).min)


@dataclass
class Attention:
    """Queries, keys and values are `[batch, heads, length, size]`, with symbolic lengths."""

    heads: int = 4
    key_heads: int = 4
    size: int = 16
    value_size: int = 16
    softcap: float = 0
    fill: float | None = None
    """What a key that the input `visible` hides gets: added to its score, or else in its place."""
    replaces: bool = False
    has_bias: bool = False
    has_sinks: bool = False
    guards_nan: bool = False
    ratio: float = 0

    def build(self, *trained):
        """The model. Each input in `trained` has a parameter added, named as it with `_shift`."""
        inputs = {
            "q": f"float[b, {self.heads}, m, {self.size}]",
            "k": f"float[b, {self.key_heads}, n, {self.size}]",
            "v": f"float[b, {self.key_heads}, n, {self.value_size}]",
        }
        weights = {"scale": np.float32(self.size**-0.5), "zero": np.float32(0), "axis": ints(2)}
        nodes, x = [], {name: name for name in ("q", "k", "v", "bias", "sinks")}
        for name, shape in trained:
            weights[f"{name}_shift"], x[name] = np.zeros(shape, np.float32), f"shifted_{name}"
            nodes.append(f"shifted_{name} = Add({name}, {name}_shift)")
        if self.heads != self.key_heads:
            weights["copies"] = ints(1, 1, self.heads // self.key_heads, 1, 1)
            weights["merged"] = ints(self.heads)
            for name in "kv":
                nodes.append(f"""{name}5 = Unsqueeze({x[name]}, axis)
                    {name}x = Expand({name}5, copies)  {name}b = Shape<end=1>({name})
                    {name}r = Shape<start=2>({name})
                    {name}s = Concat<axis=0>({name}b, merged, {name}r)
                    {name}4 = Reshape<allowzero=1>({name}x, {name}s)""")
                x[name] = f"{name}4"
        nodes.append(f"kt = Transpose<perm=[0, 1, 3, 2]>({x['k']})  s0 = MatMul({x['q']}, kt)")
        steps = ["Mul(#, scale)"]
        if self.softcap:
            weights["cap"] = np.float32(self.softcap)
            steps += ["Div(#, cap)", "Tanh(#)", "Mul(#, cap)"]
        if self.has_bias:
            inputs["bias"] = f"float[{self.heads}, m, n]"
            steps.append(f"Add(#, {x['bias']})")
        if self.fill is not None:
            inputs["visible"], weights["fill"] = "bool[b, 1, m, n]", np.float32(self.fill)
            nodes.append("penalty = Where(visible, zero, fill)")
            steps.append("Where(visible, #, fill)" if self.replaces else "Add(#, penalty)")
        if self.has_sinks:
            inputs["sinks"] = f"float[b, {self.heads}, m, 1]"
            weights |= {"start": ints(0), "last": ints(-1)}
            nodes.append("end = Shape<start=3>(s0)")
            steps += [
                f"Concat<axis=3>(#, {x['sinks']})",
                "Softmax(#)",
                "Slice(#, start, end, last)",
            ]
        else:
            steps.append("Softmax(#)")
        for number, step in enumerate(steps):
            nodes.append(f"s{number + 1} = {step.replace('#', f's{number}')}")
        p = f"s{len(steps)}"
        if self.guards_nan:
            nodes.append(f"nan = IsNaN({p})  guarded = Where(nan, zero, {p})")
            p = "guarded"
        if self.ratio:
            weights |= {"ratio": np.float32(self.ratio), "on": True}
            nodes.append(f"dropped = Dropout({p}, ratio, on)")
            p = "dropped"
        signature = ", ".join(f"{kind} {name}" for name, kind in inputs.items())
        body = "\n".join(nodes)
        return parse(
            f"({signature}) => (float[] y) {{ {body} y = MatMul({p}, {x['v']}) }}", **weights
        )

    def make_inputs(self, visible):
        """Random inputs for `visible`, which is `[batch, queries, keys]`."""
        b, m, n = visible.shape
        inputs = {
            "q": normal(b, self.heads, m, self.size, seed=1),
            "k": normal(b, self.key_heads, n, self.size, seed=2),
            "v": normal(b, self.key_heads, n, self.value_size, seed=3),
        }
        if self.has_bias:
            inputs["bias"] = normal(self.heads, m, n, seed=4)
        if self.fill is not None:
            inputs["visible"] = np.ascontiguousarray(visible[:, None])
        if self.has_sinks:
            inputs["sinks"] = normal(b, self.heads, m, 1, seed=5)
        return inputs

    def compute(self, inputs, kept=None):
        """Returns the output, and the tensors that it came from. `kept` is the dropout's mask."""
        x = {name: torch.tensor(value) for name, value in inputs.items()}
        x |= {name: x[name].double().requires_grad_() for name in x if name != "visible"}
        k, v = (x[name].repeat_interleave(self.heads // self.key_heads, 1) for name in "kv")
        scores = x["q"] @ k.mT * self.size**-0.5
        if self.softcap:
            scores = torch.tanh(scores / self.softcap) * self.softcap
        if self.has_bias:
            scores = scores + x["bias"]
        if self.fill is not None:
            # A huge fill absorbs the score in float64 as it does in float32.
            scores = torch.where(x["visible"], scores, self.fill + scores * (not self.replaces))
        if self.has_sinks:
            scores = torch.cat([scores, x["sinks"]], 3)
        is_empty = (scores == -np.inf).all(3, keepdim=True) & self.guards_nan
        weights = (torch.where(is_empty, 0, scores).softmax(3) * ~is_empty)[..., : k.shape[2]]
        if kept is not None:
            weights = weights * torch.tensor(kept.copy()) / (1 - self.ratio)
        return weights @ v, x


def round_heads(model, half):
    """Makes the attention read its queries, keys and values through casts to `half` and back."""
    nodes = list(model.graph.node)
    shifts = [node for node in nodes if node.output[0].startswith("shifted_")]
    others, casts = nodes[len(shifts) :], []
    for name in [node.output[0] for node in shifts] or "qkv":
        casts.append(helper.make_node("Cast", [name], [f"half_{name}"], to=half))
        casts.append(
            helper.make_node("Cast", [f"half_{name}"], [f"wide_{name}"], to=TensorProto.FLOAT)
        )
        for node in others:
            node.input[:] = [f"wide_{own}" if own == name else own for own in node.input]
    model.graph.ClearField("node")
    model.graph.node.extend(shifts + casts + others)
    return model


def make_visible(kind, batch, queries, keys):
    """Which keys each query sees. The last query is at the last key's position."""
    position = np.arange(queries)[:, None] + keys - queries
    key = np.arange(keys)
    example = np.arange(batch)[:, None, None]
    visible = {
        "all": key >= 0,
        "causal": key <= position,
        "window": (key <= position) & (key > position - 37),
        "right padding": key < keys - example * keys // 3,
        "left padding": (key <= position) & (key >= example * keys // 3),
        "scattered": (normal(batch, queries, keys) > 0.5) | (key == keys // 2),
    }[kind]
    return np.broadcast_to(visible, (batch, queries, keys))


def check_gradients(attention, kind, sizes, names=("q", "k", "v"), **options):
    inputs = attention.make_inputs(make_visible(kind, *sizes))
    model = attention.build(*((name, inputs[name].shape) for name in names))
    options |= {"mode": "training", "loss": "mse", "train": ["*_shift"]}
    fused = dropforge.compile(model, emit="graph", **options).text
    assert "df.attention_gradient" in fused
    assert "df.softmax" not in fused

    b, m, n = sizes
    labels = normal(b, attention.heads, m, attention.value_size, seed=9)
    module = dropforge.compile(model, guard_pages="target" not in options, **options)
    trainer = dropforge.Trainer(module, seed=7, threads=2)
    loss = trainer.backward(inputs | {"labels": labels})
    kept = dropout_mask((b, attention.heads, m, n), attention.ratio, 7) if attention.ratio else None
    output, tensors = attention.compute(inputs, kept)
    expected = torch.nn.functional.mse_loss(output, torch.tensor(labels).double())
    expected.backward()
    np.testing.assert_allclose(loss, expected.item(), 1e-5)
    gradients = trainer.gradients()
    for name in names:
        right = tensors[name].grad.float().numpy()
        assert_close([gradients[f"{name}_shift"]], [right], floor=abs(right).max() / 3)
