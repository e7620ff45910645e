"""Models that make each kind of library call to cuDNN and cuBLASLt."""

import numpy as np
from models import normal, parse

import dropforge


def compile_for_cuda(model, **options):
    return dropforge.compile(model, target="cuda", gpu_arch="sm_90", **options)


def dropout(shape="n, 50", ratio=0.25, element="float"):
    nodes = f"""({element}[{shape}] x) => ({element}[{shape}] y, bool[{shape}] mask) {{
        y, mask = Dropout(x, ratio) }}"""
    return parse(nodes, ratio=np.float32(ratio))


def convolutional():
    nodes = """(float[2, 8, 6, 6] x) => (float[2, 5] y) {
        c = Conv<pads=[1, 1, 1, 1]>(x, f)  t = Tanh(c)  h = Flatten(t)  g = Gemm(h, w, b)
        y = Softmax(g) }"""
    return parse(nodes, f=normal(8, 8, 3, 3) / 8, w=normal(288, 5) / 16, b=normal(5))


def stacked(op="LSTM", ratios=(0.25, 0.25), directions=1, dtype=np.float32):
    """A dropout, recurrent layers with one of `ratios` between each two, and another dropout."""
    gates, hidden = {"RNN": 1, "GRU": 3, "LSTM": 4}[op], 3
    attributes = f"hidden_size={hidden}" + ", linear_before_reset=1" * (op == "GRU")
    attributes += ', direction="bidirectional"' * (directions == 2)
    nodes = ["x0 = Dropout(x, outer)"]
    weights = {"outer": np.float32(0.125 * any(ratios)), "shape": np.int64([0, 0, -1])}
    for n, ratio in enumerate([*ratios, weights["outer"]]):
        nodes.append(f"""o{n}, h{n} = {op}<{attributes}>(x{n}, w{n}, r{n}, b{n})
            t{n} = Transpose<perm=[0, 2, 1, 3]>(o{n})  f{n} = Reshape(t{n}, shape)
            x{n + 1} = Dropout(f{n}, ratio{n})""")
        width = directions * hidden if n else 4
        sizes = {"w": (gates * hidden, width), "r": (gates * hidden, hidden)}
        for name, shape in {**sizes, "b": (2 * gates * hidden,)}.items():
            weights[f"{name}{n}"] = normal(directions, *shape, seed=n, dtype=dtype) / 2
        weights[f"ratio{n}"] = np.float32(ratio)
    element = {np.float32: "float", np.float64: "double"}[dtype]
    signature = f"""({element}[t, n, 4] x)
        => ({element}[t, n, {directions * hidden}] y, {element}[{directions}, n, {hidden}] h0)"""
    return parse(f"{signature} {{ {' '.join(nodes)} y = Identity(x{n + 1}) }}", **weights)


def sequences(directions=1, dtype=np.float32):
    return {"x": normal(4, 2, 4, dtype=dtype), "labels": normal(4, 2, 3 * directions, dtype=dtype)}
