"""The runtime's C API through ctypes, so that the bundle suits any version of Python."""

import ctypes as c
import itertools
import lzma
import os
from pathlib import Path

import numpy as np

HERE = Path(__file__).resolve().parent
BFLOAT16 = np.dtype("V2")
DTYPES = {
    1: "f4", 2: "u1", 3: "i1", 4: "u2", 5: "i2", 6: "i4", 7: "i8", 9: "?", 10: "f2", 11: "f8",
    12: "u4", 13: "u8", 16: BFLOAT16,
}  # fmt: skip
NUMBERS = {np.dtype(dtype): number for number, dtype in DTYPES.items()}


class Tensor(c.Structure):
    _fields_ = [
        ("name", c.c_char_p), ("type", c.c_int), ("rank", c.c_size_t),
        ("shape", c.POINTER(c.c_int64)), ("data", c.c_void_p),
    ]  # fmt: skip

    def make_array(self):
        return np.empty(self.shape[: self.rank], DTYPES[self.type])


class TensorSpec(c.Structure):
    _fields_ = [*Tensor._fields_[:4], ("dim_names", c.POINTER(c.c_char_p))]


class TensorView(c.Structure):
    _fields_ = [("tensor", Tensor), ("memory", c.c_int), ("strides", c.POINTER(c.c_int64))]


class Binding(c.Structure):
    _fields_ = [
        ("inputs", c.POINTER(TensorView)), ("input_count", c.c_size_t),
        ("outputs", c.POINTER(TensorView)), ("output_count", c.c_size_t),
        ("output_memory", c.c_int), ("cuda_stream", c.c_void_p),
    ]  # fmt: skip


class KernelProfile(c.Structure):
    _fields_ = [("kernel", c.c_char_p), ("nodes", c.c_char_p), ("seconds", c.c_double)]


library = c.CDLL(str(HERE / "libdropforge-check.so"))
library.df_session_output.restype = library.df_module_variable.restype = c.POINTER(Tensor)
library.df_module_input.restype = library.df_module_output.restype = c.POINTER(TensorSpec)
library.df_session_graph_counts.restype = c.POINTER(c.c_uint64)
library.df_session_profile.restype = c.POINTER(KernelProfile)
library.df_trainer_session.restype = c.c_void_p


def call(function, *arguments):
    error = c.create_string_buffer(1024)
    if getattr(library, function)(*arguments, error) != 0:
        raise RuntimeError(error.value.decode())


def list_all(function, owner):
    items = (function(owner, c.c_size_t(index)) for index in itertools.count())
    return [item.contents for item in itertools.takewhile(bool, items)]


def to_tensors(arrays):
    tensors = [
        Tensor(
            name.encode(), NUMBERS[x.dtype], x.ndim, (c.c_int64 * x.ndim)(*x.shape), x.ctypes.data
        )
        for name, x in arrays.items()
    ]
    return (Tensor * len(tensors))(*tensors), c.c_size_t(len(tensors))


def to_views(tensors):
    """Describes PyTorch's tensors, wherever they are. They must outlive the result."""
    views = (TensorView * len(tensors))()
    for index, (name, x) in enumerate(tensors.items()):
        number = NUMBERS[np.dtype(str(x.dtype).removeprefix("torch."))]
        shape, strides = ((c.c_int64 * x.ndim)(*sizes) for sizes in (x.shape, x.stride()))
        tensor = Tensor(name.encode(), number, x.ndim, shape, x.data_ptr())
        views[index] = TensorView(tensor, x.is_cuda, None if x.is_contiguous() else strides)
    return views, len(views)


class Runner:
    def __init__(self, module, seed=0, stream=0):
        """`module` is the name of one of the bundle's modules, or a module's bytes."""
        self.module, self.handle = c.c_void_p(), c.c_void_p()
        if isinstance(module, str):
            module = lzma.decompress((HERE / "modules" / f"{module}.xz").read_bytes())
        call("df_module_load_memory", module, c.c_size_t(len(module)), c.byref(self.module))
        call(f"df_{self.kind}_create", self.module, 1, c.byref(self.handle))
        self.set_seed(seed, stream)

    def __del__(self):
        getattr(library, f"df_{self.kind}_release")(self.handle)
        library.df_module_release(self.module)

    def set_seed(self, seed, stream=0):
        getattr(library, f"df_{self.kind}_set_seed")(
            self.handle, c.c_uint64(seed), c.c_uint32(stream)
        )

    def set_cuda_graphs(self, enabled):
        library.df_session_set_cuda_graphs(self.get_session(), int(enabled))

    def count_graphs(self):
        counts = library.df_session_graph_counts(self.get_session())
        return dict(zip(["captures", "replays", "failed_captures"], counts[:3], strict=True))


class Session(Runner):
    kind = "session"

    def get_session(self):
        return self.handle

    def describe_inputs(self):
        """The name, the element type and the sizes, as text, of each input."""
        for spec in list_all(library.df_module_input, self.module):
            dims = [dim.decode() for dim in spec.dim_names[: spec.rank]]
            yield spec.name.decode(), np.dtype(DTYPES[spec.type]).name, dims

    def reset(self):
        library.df_session_reset(self.handle)

    def set_state(self, values):
        call("df_session_set_state", self.handle, *to_tensors(values))

    def bind(self, inputs, outputs, stream=None):
        """A function that runs the model on PyTorch's tensors."""
        names = [spec.name.decode() for spec in list_all(library.df_module_output, self.module)]
        binding = Binding(*to_views(inputs), *to_views(dict(zip(names, outputs, strict=True))))
        binding.cuda_stream, binding.tensors = stream, (inputs, outputs)
        return lambda: call("df_session_run_bound", self.handle, c.byref(binding))

    def run(self, inputs):
        call("df_session_run", self.handle, *to_tensors(inputs))
        outputs = []
        for tensor in list_all(library.df_session_output, self.handle):
            outputs.append(tensor.make_array())
            c.memmove(outputs[-1].ctypes.data, tensor.data, outputs[-1].nbytes)
        return outputs


class Trainer(Runner):
    kind = "trainer"

    def get_session(self):
        return c.c_void_p(library.df_trainer_session(self.handle))

    def bind(self, batch):
        """A function that takes a step on PyTorch's tensors, and returns the loss."""
        binding, loss = Binding(*to_views(batch)), c.c_double()
        binding.tensors = batch

        def step():
            call("df_trainer_step_bound", self.handle, c.byref(binding), c.byref(loss))
            return loss.value

        return step

    def measure(self, batch):
        metrics = (c.c_double * 3)()
        call("df_trainer_measure", self.handle, *to_tensors(batch), metrics)
        return metrics[0]

    def set_hyperparameter(self, name, value):
        call("df_trainer_set_hyperparameter", self.handle, name.encode(), c.c_double(value))

    def step(self, batch):
        loss = c.c_double()
        call("df_trainer_step", self.handle, *to_tensors(batch), c.byref(loss))
        return loss.value

    def run(self, batch):
        """Returns the loss, and then the accumulated gradients."""
        loss = c.c_double()
        call("df_trainer_backward", self.handle, *to_tensors(batch), c.c_double(1), c.byref(loss))
        return [np.float32(loss.value), *self.read_gradients().values()]

    def read_gradients(self):
        gradients = {}
        for variable in list_all(library.df_module_variable, self.module):
            if c.c_int.from_address(c.addressof(variable) + c.sizeof(Tensor)):  # is_parameter
                array = gradients[variable.name.decode()] = variable.make_array()
                data = c.c_void_p(array.ctypes.data), c.c_size_t(array.nbytes)
                call("df_trainer_read_gradient", self.handle, variable.name, *data)
        return gradients

    def set_parameter(self, name, value):
        call("df_trainer_write_variables", self.handle, *to_tensors({name: value}))

    def save(self, path):
        call("df_trainer_save", self.handle, os.fsencode(path))

    def load(self, path):
        call("df_trainer_load", self.handle, os.fsencode(path))

    def profile(self, action):
        """The name and the seconds of each kernel that `action` runs."""
        session = self.get_session()
        library.df_session_set_profiling(session, 1)
        action()
        kernels = list_all(library.df_session_profile, session)
        return [(entry.kernel.decode(), entry.seconds) for entry in kernels if entry.seconds > 0]
