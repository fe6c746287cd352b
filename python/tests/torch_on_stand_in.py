"""PyTorch's CUDA tensors, in the memory of the stand-in driver. Importing this changes the process.

PyTorch's CUDA runtime can't start there. So this supplies what the operator asks of it: allocation,
copies and fills, the current stream, and capture. The tensors and their dispatch are PyTorch's own.
"""

import contextlib
import ctypes
import os
from collections import Counter
from ctypes import byref, c_size_t, c_uint64

import torch

_driver = ctypes.CDLL(os.environ["SMALTI_CUDA_DRIVER"])
_contexts, _streams = {}, {}
capturing = False
asked = Counter()
"""How often PyTorch was asked to `allocate`, to `copy` and to `synchronize`."""


def _call(gpu, function, *arguments):
    assert _driver.cuCtxPushCurrent_v2(_contexts[gpu]) == 0
    status = getattr(_driver, function)(*arguments)
    assert _driver.cuCtxPopCurrent_v2(byref(c_uint64())) == 0
    assert status == 0, f"{function} gave {status}"


assert _driver.cuInit(0) == 0
for _gpu in range(int(os.environ.get("SMALTI_STANDIN_GPUS", "1"))):
    _contexts[_gpu], _streams[_gpu] = c_uint64(), c_uint64()
    assert _driver.cuDevicePrimaryCtxRetain(byref(_contexts[_gpu]), _gpu) == 0
    _call(_gpu, "cuStreamCreate", byref(_streams[_gpu]), 1)


def _storage(address, gpu, size):
    return torch._C._construct_storage_from_data_pointer(address, torch.device("cuda", gpu), size)


def _empty_strided(size, stride, *, dtype=None, device=None, **_):
    asked["allocate"] += 1
    span = torch.empty_strided(size, stride, dtype=dtype, device="meta").untyped_storage().nbytes()
    address, gpu = c_uint64(), device.index
    _call(gpu, "cuMemAllocAsync", byref(address), c_size_t(max(span, 1)), _streams[gpu])
    layout = {"size": size, "stride": stride, "dtype": dtype, "storage_offset": 0}
    storage = _storage(address.value, gpu, span)
    return torch._C._construct_CUDA_Tensor_From_Storage_And_Metadata(layout, storage)


def _empty(size, **options):
    return _empty_strided(size, torch.empty(size, device="meta").stride(), **options)


def _zero(tensor):
    gpu, address = tensor.get_device(), c_uint64(tensor.data_ptr())
    _call(gpu, "cuMemsetD8Async", address, 0, c_size_t(tensor.nbytes), _streams[gpu])
    return tensor


def _move(function, tensor, host):
    storage, gpu = tensor.untyped_storage(), tensor.get_device()
    ends = [c_uint64(it.data_ptr()) for it in (storage, host)][:: 1 if "HtoD" in function else -1]
    _call(gpu, function, *ends, c_size_t(storage.nbytes()), _streams[gpu])
    _call(gpu, "cuStreamSynchronize", _streams[gpu])


def _on_host(tensor):
    if not tensor.is_cuda:
        return tensor
    host = torch.empty(tensor.untyped_storage().nbytes(), dtype=torch.uint8)
    _move("cuMemcpyDtoHAsync_v2", tensor, host)
    return host.view(tensor.dtype).as_strided(
        tensor.shape, tensor.stride(), tensor.storage_offset()
    )


def _copy(to, source, non_blocking=False):
    asked["copy"] += 1
    is_alike = (to.device, to.dtype, to.shape) == (source.device, source.dtype, source.shape)
    if is_alike and to.is_contiguous() and source.is_contiguous():
        ends, gpu = [c_uint64(it.data_ptr()) for it in (to, source)], to.get_device()
        _call(gpu, "cuMemcpyDtoDAsync_v2", *ends, c_size_t(to.nbytes), _streams[gpu])
    elif host := [_on_host(to).copy_(_on_host(source))] * to.is_cuda:
        _move("cuMemcpyHtoDAsync_v2", to, host[0].untyped_storage())
    return to


def _synchronize(gpu):
    asked["synchronize"] += 1
    _call(gpu, "cuStreamSynchronize", _streams[gpu])


@contextlib.contextmanager
def graph(gpu=0):
    """Gives a function that replays what the block queued."""
    global capturing
    nodes, executable = c_uint64(), c_uint64()
    _call(gpu, "cuStreamBeginCapture_v2", _streams[gpu], 0)
    capturing = True
    yield lambda: _call(gpu, "cuGraphLaunch", executable, _streams[gpu])
    capturing = False
    _call(gpu, "cuStreamEndCapture", _streams[gpu], byref(nodes))
    _call(gpu, "cuGraphInstantiateWithFlags", byref(executable), nodes, c_uint64(0))


_library = torch.library.Library("aten", "IMPL")
for _name, _kernel in {
    "empty.memory_format": _empty,
    "empty_strided": _empty_strided,
    "zero_": _zero,
    "copy_": _copy,
}.items():
    _library.impl(_name, _kernel, "CUDA", allow_override=True)

torch.cuda._lazy_init = lambda: None
torch.cuda.device = lambda gpu: contextlib.nullcontext()
torch.cuda.is_current_stream_capturing = lambda: capturing
torch.cuda.synchronize = _synchronize
torch._C._cuda_getCurrentRawStream = lambda gpu: _streams[gpu].value
