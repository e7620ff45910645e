"""Plays a program that uses the simulated GPU itself, as PyTorch or CuPy would."""

import ctypes
import os
from ctypes import byref, c_size_t, c_void_p

import numpy as np

DEFAULT_STREAM = 1


def driver(name, *arguments):
    """Calls the simulated driver, and returns the status. An integer is passed as 64 bits."""
    find = ctypes.CDLL(os.environ["DROPFORGE_CUDA_STAND_IN"]).findStandIn
    find.restype = c_void_p
    function = ctypes.CFUNCTYPE(ctypes.c_int)(find(name.encode()))
    return function(*(c_size_t(x) if isinstance(x, int) else x for x in arguments))


def call(name, *arguments):
    assert driver(name, *arguments) == 0, name


def create(name, *arguments):
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle.value


def use_gpu(index):
    call("cuCtxSetCurrent", create("cuDevicePrimaryCtxRetain", index))


def make_stream():
    return create("cuStreamCreate", 1)


def order(first, second):
    """Makes later work in the stream `second` wait for what is queued in `first`."""
    event = create("cuEventCreate", 2)
    call("cuEventRecord", event, first)
    call("cuStreamWaitEvent", second, event, 0)


class DLTensor(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("device_type", ctypes.c_int), ("device_id", ctypes.c_int))


def open_capsule(capsule):
    """The start of the tensor in an unversioned DLPack capsule."""
    get_pointer = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
        ("PyCapsule_GetPointer", ctypes.pythonapi)
    )
    return DLTensor.from_address(get_pointer(capsule, b"dltensor"))


def download(address, like, stream):
    """Queues a copy to an array such as `like`, which is filled once `stream` has run."""
    array = np.empty_like(like, order="C")
    call("cuMemcpyDtoHAsync_v2", array.ctypes.data, address, array.nbytes, stream)
    return array


class Tensor:
    """A view of an array on the GPU. Its upload stays queued until something waits for `stream`."""

    def __init__(self, array, view=lambda whole: whole, stream=DEFAULT_STREAM, gpu=0):
        self.whole, self.view, self.stream, self.gpu = np.array(array, order="C"), view, stream, gpu
        use_gpu(gpu)
        self.start = create("cuMemAlloc_v2", max(self.whole.nbytes, 1))
        self.upload(self.whole)
        use_gpu(0)

    def upload(self, array):
        pinned = create("cuMemHostAlloc", max(array.nbytes, 1), 0)
        ctypes.memmove(pinned, array.ctypes.data, array.nbytes)
        call("cuMemcpyHtoDAsync_v2", self.start, pinned, array.nbytes, self.stream)

    def read_whole(self):
        array = download(self.start, self.whole, self.stream)
        call("cuStreamSynchronize", self.stream)
        return array

    def __dlpack_device__(self):
        return 2, self.gpu

    def __dlpack__(self, stream):
        """NumPy describes the view, and the capsule is then pointed at the GPU."""
        if stream != self.stream:
            order(self.stream, stream)
        capsule = self.view(self.whole).__dlpack__()
        tensor = open_capsule(capsule)
        tensor.data += self.start - self.whole.ctypes.data
        tensor.device_type, tensor.device_id = self.__dlpack_device__()
        return capsule
