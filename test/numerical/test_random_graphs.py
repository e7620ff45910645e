"""Seeded random graphs, which mix ops in ways that no hand-written test would.

They exercise fusion, layout, the index algebra and the memory plan together. Each is compared with
ONNX Runtime, with the rewrites and without them.
"""

import os
import platform

import numpy as np
import pytest
from models import compare, make_inputs, normal, parse

pytestmark = pytest.mark.usefixtures("target")

FIRST_SEED, SEED_COUNT = map(int, os.environ.get("DROPFORGE_TEST_SEEDS", "0,60").split(","))


class RandomGraph:
    """A size is a number, or "n" where it follows the symbolic input size."""

    def __init__(self, seed):
        self.random = np.random.default_rng(seed)
        shape = [self.pick([1, 2, 3, 4, 6, 8, 16, 19]) for _ in range(self.pick([2, 3, 4, 4]))]
        if self.pick([False, True]):
            shape[self.pick(range(len(shape)))] = "n"
        self.values, self.nodes, self.weights = [("x", shape)], [], {}
        self.inputs = dict(self.values)
        steps = [getattr(self, name) for name in dir(self) if name.startswith("add_")]
        while len(self.nodes) < 14:
            self.pick(steps)(*self.pick(self.values[-3:]))

    def build(self):
        outputs = {self.values[-1][0], self.values[-2][0], self.pick(self.values[1:])[0]}
        outputs.add(self.cut_symbolic_axis(*self.pick(self.values)))
        signature = ", ".join(f"float[] {name}" for name in sorted(outputs))
        inputs = ", ".join(f"float[{','.join(map(str, s))}] {x}" for x, s in self.inputs.items())
        return parse(f"({inputs}) => ({signature}) {{ {' '.join(self.nodes)} }}", **self.weights)

    def pick(self, choices):
        return choices[self.random.integers(len(choices))]

    def constant(self, value):
        self.weights[f"c{len(self.weights)}"] = value
        return f"c{len(self.weights) - 1}"

    def weight(self, *shape, scale=1):
        return self.constant(normal(*shape, seed=len(self.weights)) / np.float32(scale))

    def emit(self, op, shape, *operands):
        name = f"v{len(self.nodes)}"
        self.nodes.append(f"{name} = {op}({', '.join(operands)})\n")
        self.values.append((name, list(shape)))
        return name

    def pick_axis(self, shape):
        """Returns a static axis, and a function that gives the shape with that axis resized."""
        axis = self.pick([axis for axis, size in enumerate(shape) if size != "n"])
        return axis, lambda size: [*shape[:axis], size, *shape[axis + 1 :]]

    def cut_symbolic_axis(self, x, shape):
        """Nothing follows this slice, since its size is neither a number nor "n"."""
        axis = shape.index("n") if "n" in shape else 0
        cut = self.pick([(0, 1), (1, 2**62), (0, -1), (-1, 2**62), (-3, 9)])
        part = self.emit("Slice", shape, x, *[self.constant([value]) for value in (*cut, axis)])
        return self.emit(self.pick(["Neg", "Squeeze"]), shape, part)

    def add_input(self, x, shape):
        """Adds an input whose symbolic axis has the first input's name, and is sometimes 1."""
        name = f"x{len(self.inputs)}"
        self.inputs[name] = [self.pick([1, size, size]) for size in shape]
        self.emit(self.pick(["Add", "Mul"]), shape, *self.random.permutation([x, name]))

    def add_unary(self, x, shape):
        self.emit(self.pick(["Relu", "Tanh", "Neg", "Sigmoid", "Gelu"]), shape, x)

    def add_binary(self, x, shape):
        other = self.pick([name for name, own in self.values if own == shape])
        self.emit(self.pick(["Add", "Mul", "Max"]), shape, x, other)

    def add_bias(self, x, shape):
        sizes = [1 if size == "n" else self.pick([1, size]) for size in shape]
        self.emit(self.pick(["Add", "Mul"]), shape, x, self.weight(*sizes[self.pick([0, 1]) :]))

    def add_transpose(self, x, shape):
        order = self.random.permutation(len(shape)).tolist()
        self.emit(f"Transpose<perm={order}>", [shape[axis] for axis in order], x)

    def add_reshape(self, x, shape):
        count, sizes = int(np.prod([size for size in shape if size != "n"])), []
        for _ in range(self.pick([1, 2])):
            sizes.append(self.pick([size for size in range(1, 33) if count % size == 0]))
            count //= sizes[-1]
        sizes.append(count)
        if "n" in shape:
            sizes.insert(self.pick(range(len(sizes) + 1)), "n")
        self.emit(
            "Reshape", sizes, x, self.constant([-1 if size == "n" else size for size in sizes])
        )

    def add_slice(self, x, shape):
        axis, resize = self.pick_axis(shape)
        start, step = self.pick(range(shape[axis])), self.pick([1, 1, 2, -1])
        bounds = [self.constant([value]) for value in (start, 10**6 * step, axis, step)]
        self.emit("Slice", resize(len(range(shape[axis])[start::step])), x, *bounds)

    def add_pad(self, x, shape):
        axis, resize = self.pick_axis(shape)
        pads = [self.pick([0, 1, 8]), self.pick([0, 3])]
        self.emit(
            "Pad",
            resize(shape[axis] + sum(pads)),
            x,
            self.constant(pads),
            "",
            self.constant([axis]),
        )

    def add_concat(self, x, shape):
        axis, resize = self.pick_axis(shape)
        other = self.pick([name for name, own in self.values if own == shape])
        self.emit(f"Concat<axis={axis}>", resize(2 * shape[axis]), x, other)

    def add_gather(self, x, shape):
        axis, resize = self.pick_axis(shape)
        indices = self.random.integers(-shape[axis], shape[axis], self.pick([1, 5, 16]))
        self.emit(f"Gather<axis={axis}>", resize(len(indices)), x, self.constant(indices))

    def add_centring(self, x, shape):
        axis = self.pick(range(len(shape)))
        op, reduced = self.pick(["ReduceMean", "ReduceMax"]), [*shape[:axis], 1, *shape[axis + 1 :]]
        self.emit("Add", shape, x, self.emit(op, reduced, x, self.constant([axis])))

    def add_softmax(self, x, shape):
        self.emit(f"Softmax<axis={self.pick(range(len(shape)))}>", shape, x)

    def add_matmul(self, x, shape):
        if shape[-1] != "n":
            columns = self.pick([1, 8, 20])
            self.emit(
                "MatMul",
                [*shape[:-1], columns],
                x,
                self.weight(shape[-1], columns, scale=shape[-1] ** 0.5),
            )

    def add_norm(self, x, shape):
        if shape[1] != "n":
            variance = self.constant(abs(normal(shape[1])) + 1)
            parameters = [self.weight(shape[1]) for _ in range(3)]
            self.emit("BatchNormalization", shape, x, *parameters, variance)

    def add_running_sum(self, x, shape):
        axis = self.constant(np.int64(self.pick(range(len(shape)))))
        self.emit(f"CumSum<reverse={self.pick([0, 1])}>", shape, x, axis)

    def add_scatter(self, x, shape):
        if "n" not in shape[1:]:
            rows = self.constant(np.array([[0], [-1], [0]]))
            self.emit('ScatterND<reduction="add">', shape, x, rows, self.weight(3, *shape[1:]))

    def add_loop(self, x, shape):
        """Adds a loop with a symbolic count: an iteration for each axis of size 1 in the input."""
        number = len(self.nodes)
        other = self.pick([name for name, own in self.values if own == shape])
        self.nodes.append(f"""
            s{number} = Shape(x)  e{number} = Equal(s{number}, {self.constant([1])})
            i{number} = Cast<to=7>(e{number})  n{number} = ReduceSum<keepdims=0>(i{number})\n""")
        body = f"""b (int64 i, bool go, float[] s) => (bool on, float[] t) {{
            on = Identity(go)  sum = Add(s, {other})  t = Tanh(sum) }}"""
        self.emit(f"Loop<body = {body}>", shape, f"n{number}", "", x)

    def add_branch(self, x, shape):
        number = len(self.nodes)
        self.nodes.append(
            f"s{number} = Size(x)  "
            f"small{number} = Less(s{number}, {self.constant(np.int64(200))})\n"
        )
        branches = f"""then_branch = t () => (float[] r) {{ r = Relu({x}) }},
            else_branch = e () => (float[] r) {{ r = Identity({x}) }}"""
        self.emit(f"If<{branches}>", shape, f"small{number}")

    def add_window(self, x, shape):
        rank, channels = len(shape) - 2, shape[1]
        if rank < 1 or channels == "n" or channels > 64:
            return
        window = f"kernel_shape={[3] * rank}, pads={[1] * 2 * rank}"
        groups, outputs = self.pick([(1, 8), (1, channels), (channels, channels), (0, channels)])
        if groups == 0:
            self.emit(f"{self.pick(['MaxPool', 'AveragePool'])}<{window}>", shape, x)
            return
        weights = self.weight(outputs, channels // groups, *[3] * rank, scale=3 * channels**0.5)
        self.emit(f"Conv<{window}, group={groups}>", [shape[0], outputs, *shape[2:]], x, weights)


@pytest.mark.parametrize("seed", range(FIRST_SEED, FIRST_SEED + SEED_COUNT))
def test_random_graph(seed, target):
    is_x86 = target == "cpu" and platform.machine() == "x86_64"
    tiles_for = "x86-64-v4" if seed % 3 == 0 and is_x86 else None
    graph = RandomGraph(seed)
    model = graph.build()
    feeds = [make_inputs(model, n=n) for n in (1, 5, 24)]
    feeds.append(feeds[0] | {"x": feeds[1]["x"]})
    # ONNX leaves open what a window gives on an empty axis, and a scatter has no row to write.
    if not any("kernel_shape" in node or "Scatter" in node for node in graph.nodes):
        feeds.append(make_inputs(model, n=0))
    # A whole row may be a difference of nearly equal values of about 1, and so be mostly rounding.
    compare(model, *feeds, tolerance=2e-4, floor=0.05, tiles_for=tiles_for)
