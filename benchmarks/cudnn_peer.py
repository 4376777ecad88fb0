"""A layer through cuDNN's C interface, which neither CuPy nor PyTorch uses for pooling."""

import ctypes
from functools import cache

import cupy
import torch

DATA_TYPES = {"float32": 0, "float16": 2}
MAX, AVERAGE_WITH_PADDING, PROPAGATE_NAN = 0, 1, 1
ONE, ZERO = (ctypes.pointer(ctypes.c_float(value)) for value in (1, 0))


@cache
def _library():
    torch.backends.cudnn.version()  # loads the copy that PyTorch ships
    return ctypes.CDLL("libcudnn.so.9")


def _call(name, *arguments):
    if status := getattr(_library(), f"cudnn{name}")(*arguments):
        raise RuntimeError(f"cudnn{name} returned {status}")


def _create(what):
    handle = ctypes.c_void_p()
    _call(f"Create{what}", ctypes.byref(handle))
    return handle


_context = cache(lambda: _create(""))


def _ints(values):
    return (ctypes.c_int * len(values))(*values)


def _tensor(array):
    """A descriptor and an address. cuDNN pools at least two axes."""
    shape, strides = list(array.shape), [stride // array.itemsize for stride in array.strides]
    if array.ndim == 3:
        shape.insert(2, 1)
        strides.insert(2, shape[3] * strides[2])
    descriptor = _create("TensorDescriptor")
    _call("SetTensorNdDescriptor", descriptor, DATA_TYPES[array.dtype.name], len(shape), _ints(shape), _ints(strides))
    return descriptor, ctypes.c_void_p(array.data.ptr)


def cudnn_pass(layer, x, dy):
    """None where cuDNN cannot express the layer: uneven adaptive windows, or asymmetric padding."""
    axes = layer.pooling.problem.in_3d().axes[-max(layer.rank, 2) :]
    if any(axis.den > 1 or axis.pad_lo != axis.pad_hi for axis in axes):
        return None
    pooling, mode = _create("PoolingDescriptor"), MAX if layer.is_max else AVERAGE_WITH_PADDING
    window = [_ints([getattr(axis, field) for axis in axes]) for field in ("taps", "pad_lo", "step")]
    _call("SetPoolingNdDescriptor", pooling, mode, PROPAGATE_NAN, len(axes), *window)
    y, dx = layer.create(cupy.empty, layer.pooling.output_shape), layer.create(cupy.empty, layer.shape)
    x_, y_, dx_, dy_ = _tensor(x), _tensor(y), _tensor(dx), dy is not None and _tensor(dy)

    def run():
        _call("PoolingForward", _context(), pooling, ONE, *x_, ZERO, *y_)
        if dy is None:
            return y
        _call("PoolingBackward", _context(), pooling, ONE, *y_, *dy_, *x_, ZERO, *dx_)
        return dx

    return run
