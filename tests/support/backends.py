"""Moves NumPy views to each framework and back, strides and misalignment included."""

import functools

import ml_dtypes
import numpy as np
import pytest

import halotile as ht
from halotile.runtime import cuda

DEVICES = ["numpy", "emulated-h100", "emulated-rtx3090", "torch-cuda"]
FRAMEWORKS = ["numpy", "torch-cpu", "jax-cpu", "torch-cuda", "cupy-cuda", "jax-cuda"]


@functools.cache
def has_gpu():
    try:
        return bool(cuda.query_gpus())
    except ht.UnavailableError:
        return False


def parameters(names):
    return [pytest.param(name, marks=[pytest.mark.gpu] if name.endswith("cuda") else []) for name in names]


def root_of(array):
    """The flat buffer that a view was cut from, and the view's offset in it, in elements."""
    root = array
    while isinstance(root.base, np.ndarray):
        root = root.base
    return root.ravel(order="K"), (array.ctypes.data - root.ctypes.data) // array.itemsize


class NumPy:
    keeps_strides = negative_strides = is_fast = True

    def put(self, array):
        return array

    def get(self, array):
        assert type(array) is np.ndarray
        return array

    def get_root(self, array):
        return root_of(array)[0]

    def call(self, function, *arrays, **options):
        return function(*arrays, **options)


class Emulated(NumPy):
    is_fast = False

    def __init__(self, gpu):
        self.gpu = gpu

    def call(self, function, *arrays, **options):
        with ht.emulate(self.gpu) as emulation:
            result = function(*arrays, **options)
        assert emulation.findings == []
        assert emulation.launches or not np.size(result)
        return result


class Torch(NumPy):
    negative_strides = False

    def __init__(self, device):
        self.torch, self.device = pytest.importorskip("torch"), device

    def put(self, array):
        root, offset = root_of(array)
        dtype = getattr(self.torch, array.dtype.name)
        if not root.size:
            return self.torch.empty(array.shape, dtype=dtype, device=self.device)
        flat = self.torch.from_numpy(root.view(np.uint8).copy()).to(self.device).view(dtype)
        return flat.as_strided(array.shape, [stride // array.itemsize for stride in array.strides], offset)

    def get(self, array):
        assert array.device.type == self.device
        if array.dtype is self.torch.bfloat16:
            return array.view(self.torch.int16).cpu().numpy().view(ml_dtypes.bfloat16)
        return array.cpu().numpy()

    def get_root(self, array):
        return self.get(array.as_strided([array.untyped_storage().nbytes() // array.element_size()], [1], 0))


class CuPy(NumPy):
    def __init__(self, device):
        self.cupy = pytest.importorskip("cupy")

    def put(self, array):
        root, offset = root_of(array)
        memory = self.cupy.asarray(root.view(np.uint8)).data
        self.root_size = root.size
        return self.cupy.ndarray(array.shape, array.dtype, memory + offset * array.itemsize, array.strides)

    def get(self, array):
        assert isinstance(array, self.cupy.ndarray)
        return array.view(f"u{array.itemsize}").get(order="A").view(array.dtype)

    def get_root(self, array):
        """Of the array that was put last."""
        memory = self.cupy.cuda.MemoryPointer(array.data.mem, 0)
        return self.get(self.cupy.ndarray(self.root_size, array.dtype, memory))


class Jax(NumPy):
    keeps_strides = False

    def __init__(self, device):
        self.jax = pytest.importorskip("jax")
        self.device = self.jax.devices(device)[0]

    def put(self, array):
        return self.jax.device_put(np.ascontiguousarray(array), self.device)

    def get(self, array):
        assert array.device == self.device
        return np.asarray(array)


def get(name):
    kind, _, device = name.partition("-")
    return (
        NumPy()
        if kind == "numpy"
        else {"emulated": Emulated, "torch": Torch, "cupy": CuPy, "jax": Jax}[kind](device)
    )
