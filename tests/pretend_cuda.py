"""A pretend CUDA device over CPU tensors, for the `gpu` fixture.

A tensor is on the device if its storage carries a mark. As on a real one, mixing it with a tensor or a
generator of the host raises an error. Rounding, speed, memory and missing kernels are not imitated.
"""

import sys
import threading
from collections import Counter
from contextlib import contextmanager, nullcontext

import pytest
import torch
import torch._dynamo  # its import must not find a GPU
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_INDEXING = {"index", "index_put", "index_put_", "_index_put_impl_"}
# The host must wait for these, to learn a value or the size of the result.
_WAITING = {"_local_scalar_dense", "equal", "nonzero", "masked_select", "_unique2", "_linalg_check_errors"}
_STAND_INS = {
    "is_available": lambda: True,
    "device_count": lambda: 1,
    "current_device": lambda: 0,
    "set_device": lambda device: None,
    "synchronize": lambda device=None: None,
    "mem_get_info": lambda device=None: (8 << 30, 8 << 30),
    "memory_allocated": lambda device=None: 0,
    "memory_reserved": lambda device=None: 0,
    "get_device_capability": lambda device=None: (7, 0),
    "is_bf16_supported": lambda *_, **__: True,
    "is_current_stream_capturing": lambda: False,
    "get_rng_state": lambda device: None,
    "set_rng_state": lambda state, device: None,
    "get_rng_state_all": list,
    "set_rng_state_all": lambda states: None,
}
_this_thread = threading.local()


class Usage:
    """Operations on the device, and copies or waits between it and the host, by the line that made them."""

    def __init__(self):
        self.operations, self.transfers = Counter(), Counter()

    def clear(self):
        self.operations.clear()
        self.transfers.clear()


@contextmanager
def watched_gpu():
    """The real GPU if there is one, or else the pretend one. Threads that start meanwhile see it too."""
    usage, is_real, run = Usage(), torch.cuda.is_available(), threading.Thread.run

    @contextmanager
    def modes():
        with nullcontext() if is_real else _Placement(usage), _Operations(usage, is_real):
            yield

    with pytest.MonkeyPatch.context() as patch:
        if not is_real:
            for name, stand_in in _STAND_INS.items():
                patch.setattr(torch.cuda, name, stand_in)
            patch.setattr(torch._C, "_cuda_clearCublasWorkspaces", lambda: None, raising=False)
            patch.setattr(torch, "Generator", _Generator)
        patch.setattr(threading.Thread, "run", modes()(run))
        with modes():
            yield usage


def _caller():
    frame = sys._getframe()
    while frame and not frame.f_globals.get("__name__", "").startswith("muselets."):
        frame = frame.f_back
    return f"{frame.f_globals['__name__']}:{frame.f_lineno}" if frame else "outside muselets"


def _storage(tensor):
    with torch._C.DisableTorchFunction(), torch._C._DisableTorchDispatch():
        if tensor.layout == torch.sparse_coo:
            return tensor._values().untyped_storage()
        return (tensor if tensor.layout == torch.strided else tensor.detach().values()).untyped_storage()


def _is_marked(tensor):
    return getattr(_storage(tensor), "is_on_device", False)


def _tensors(*values):
    return [leaf for leaf in tree_leaves(values) if isinstance(leaf, torch.Tensor)]


def _marked(result, is_on_device=True):
    for tensor in _tensors(result):
        _storage(tensor).is_on_device = is_on_device
    return result


def _is_cuda(device):
    return isinstance(device, str | torch.device) and torch.device(device).type == "cuda"


class _Generator(torch.Generator):
    def __new__(cls, device="cpu"):
        generator = super().__new__(cls, "cpu")
        generator.is_on_device = _is_cuda(device)
        return generator

    def __init__(self, device="cpu"):
        pass


class _Placement(TorchFunctionMode):
    """Answers where a tensor is, and turns each request for CUDA into a mark."""

    def __init__(self, usage):
        super().__init__()
        self.usage = usage

    def __torch_function__(self, function, types, args=(), kwargs=None):
        kwargs, name = dict(kwargs or {}), getattr(function, "__name__", "")
        if name == "__get__":
            attribute = getattr(function.__self__, "__name__", "")
            if attribute in ("device", "is_cuda", "is_cpu") and _is_marked(args[0]):
                return torch.device("cuda", 0) if attribute == "device" else attribute == "is_cuda"
        if name in ("__get__", "__set__") or function in (torch.device, torch._C._nn._parse_to):
            return function(*args, **kwargs)
        if name == "pin_memory":
            return args[0]
        if name in ("cpu", "cuda"):
            return self._moved(args[0], name == "cuda")
        if name == "to":
            copy = kwargs.pop("copy", False)
            device, dtype, _, _ = torch._C._nn._parse_to(*args[1:], **kwargs)
            if args[1:] and isinstance(args[1], torch.Tensor) and _is_marked(args[1]):
                device = "cuda"
            result = args[0].to(dtype or args[0].dtype, copy=copy)
            return result if device is None else self._moved(result, _is_cuda(device))

        has_marked = any(map(_is_marked, _tensors(args, kwargs)))
        if has_marked and name in ("numpy", "__array__", "tolist"):
            if name != "tolist" and not kwargs.get("force"):
                raise TypeError("can't convert cuda:0 device type tensor to numpy")
            return function(self._moved(args[0].detach(), False), *args[1:], **kwargs)
        device = kwargs.get("device")
        on_device = has_marked if device is None else _is_cuda(device)
        if _is_cuda(device):
            kwargs["device"] = "cpu"
        if name in ("as_tensor", "asarray", "tensor"):
            return self._moved(function(*args, **kwargs), on_device)
        if (generator := kwargs.get("generator")) and on_device != getattr(generator, "is_on_device", False):
            raise RuntimeError(f"{name} got a generator of another device")
        # What torch allocates inside this call, or in a backward pass, belongs on the same device.
        before, _this_thread.on_device = getattr(_this_thread, "on_device", False), on_device
        try:
            result = function(*args, **kwargs)
        finally:
            _this_thread.on_device = before
        return result if device is None else _marked(result, on_device)

    def _moved(self, tensor, to_device):
        if _is_marked(tensor) == to_device:
            return tensor
        self.usage.transfers[_caller()] += 1
        return _Move.apply(tensor, to_device)


class _Move(torch.autograd.Function):
    @staticmethod
    def forward(context, tensor, to_device):
        context.to_device = to_device
        with torch._C._DisableTorchDispatch():
            return _marked(tensor.clone(), to_device)

    @staticmethod
    def backward(context, gradient):
        return _marked(gradient.clone(), not context.to_device), None


class _Operations(TorchDispatchMode):
    """Counts, refuses mixed devices, and passes the mark on to results."""

    def __init__(self, usage, is_real):
        super().__init__()
        self.usage, self.is_on_device = usage, (lambda tensor: tensor.is_cuda) if is_real else _is_marked

    def __torch_dispatch__(self, function, types, args=(), kwargs=None):
        with torch._C.DisableTorchFunction():
            name, inputs = function.overloadpacket.__name__, _tensors(args, kwargs)
            result = function(*args, **kwargs or {})
            on_host = [tensor for tensor in inputs if not self.is_on_device(tensor)]
            is_made_there = not inputs and getattr(_this_thread, "on_device", False)
            if name == "copy_" and len(on_host) == 1:
                self.usage.transfers[_caller()] += 1
            elif len(on_host) < len(inputs) or is_made_there:
                self._count(function, name, args, [tensor for tensor in on_host if tensor.dim()])
                _marked(result, self.is_on_device is _is_marked)
            if name == "_to_copy" and inputs[0].device != result.device:  # on a real GPU
                self.usage.transfers[_caller()] += 1
            return result

    def _count(self, function, name, args, on_host):
        indices = _tensors(args[1]) if name in _INDEXING and self.is_on_device(args[0]) else []
        if any(all(tensor is not index for index in indices) for tensor in on_host):
            raise RuntimeError(f"Expected all tensors to be on the same device, but {name} got some on cpu")
        if on_host or name in _WAITING or any(index.dtype == torch.bool for index in indices):
            self.usage.transfers[_caller()] += 1
        if not function.is_view:
            self.usage.operations[_caller()] += 1
