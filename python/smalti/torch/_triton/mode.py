"""Makes CPU tensors where CUDA ones are asked for, and has them say that they are on the GPU.

A tensor is on the GPU if it was made for `cuda` or moved there, or computed from one that is. PyTorch
turns the mode off while its handler runs, so the calls made here see the truth.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch.overrides import TorchFunctionMode

from .. import _options
from . import autocast, cuda, internals, storages
from .patches import Patches

type Function = Callable[..., Any]
type Handler = Callable[[Function, Sequence[Any], dict[str, Any]], Any]

Tensor: Any = torch.Tensor
_CPU = torch.device("cpu")
_ALLOCATORS = {
    torch.empty,
    torch.empty_like,
    torch.empty_strided,
    torch.empty_permuted,
    Tensor.new_empty,
    Tensor.new_empty_strided,
    *(getattr(torch.ops.aten, name) for name in ("empty", "empty_like", "empty_strided")),
}
_COPIERS = {torch.clone, Tensor.clone, Tensor.contiguous}
_OVERWRITERS = {
    Tensor.fill_,
    Tensor.zero_,
    Tensor.copy_,
    Tensor.random_,
    Tensor.normal_,
    Tensor.uniform_,
}
_MAY_NOT_COPY = {torch.as_tensor, torch.asarray}

handlers: dict[Any, Handler] = {}
"""For the functions that need more than `call`. `OpOverload` stands for every operator."""
_OPERATORS = (internals.OpOverload, internals.OpOverloadPacket)


class Mode(TorchFunctionMode):  # type: ignore[misc]
    @internals.hide_from_dynamo
    def __torch_function__(
        self, func: Any, types: Any, args: Sequence[Any] = (), kwargs: Any = None
    ) -> Any:
        # `inductor.py` deals with the devices in a graph. A thread may outlive `use`.
        if torch.compiler.is_dynamo_compiling() or not _options.stack:
            return func(*args, **(kwargs or {}))
        kind = internals.OpOverload if isinstance(func, _OPERATORS) else func
        return handlers.get(kind, call)(func, args, kwargs or {})


_mode = Mode()


@contextmanager
def entered() -> Iterator[None]:
    """In this thread, unless it is already."""
    if _mode in internals.modes():
        yield
        return
    _mode.__enter__()
    try:
        yield
    finally:
        internals.remove_mode(_mode)


def names_gpu(device: Any) -> bool:
    if isinstance(device, str):
        return device.startswith("cuda")
    if isinstance(device, torch.device):
        return bool(device.type == "cuda")
    return type(device) is int


def _is_gpu(device: Any) -> bool:
    if not names_gpu(device):
        return False
    cuda.check_index(device if type(device) is int else torch.device(device).index)
    return True


def call(
    func: Any, args: Sequence[Any], kwargs: dict[str, Any], run: Function | None = None
) -> Any:
    """Any function. `run` stands in for it."""
    inputs = storages.tensors_in((*args, *kwargs.values()) if kwargs else args)
    on_host = [tensor for tensor in inputs if not storages.is_on_gpu(tensor)]
    device = kwargs.get("device")
    if device is None and func in internals.DEVICE_CONSTRUCTORS:
        device = internals.default_device()
    is_on_gpu = len(on_host) < len(inputs) if device is None else _is_gpu(device)
    if is_on_gpu and device is not None:
        kwargs = {**kwargs, "device": _CPU}
    if kwargs.get("pin_memory"):
        kwargs = {**kwargs, "pin_memory": False}
    # A function with no tensors may be one that sets autocast.
    run = run or func
    result = autocast.run(run, is_on_gpu, args, kwargs) if inputs else run(*args, **kwargs)
    _follow_poison(func, inputs, kwargs.get("out"), result)
    if func in _MAY_NOT_COPY and storages.is_on_gpu(result) != is_on_gpu:
        result = result.clone()
    if is_on_gpu:
        storages.put_on_gpu([result], except_for=on_host)
        if getattr(func, "overloadpacket", func) in _ALLOCATORS and "out" not in kwargs:
            storages.poison(result)
    return result


def _follow_poison(func: Any, inputs: list[Any], out: Any, result: Any) -> None:
    if func in _COPIERS:
        storages.carry_poison(inputs[0], result)
    elif func is Tensor.copy_ and storages.poison_bytes(storages.of(inputs[-1])):
        storages.carry_poison(inputs[-1], result)
    elif func in _OVERWRITERS or (out is result and func not in _ALLOCATORS):
        storages.declare_overwritten(result)


def _moved(tensor: Any, result: Any, to_gpu: bool, memory_format: Any) -> Any:
    """A move between devices copies, even where nothing else changes."""
    storage = storages.of(tensor)
    if (
        storage is not None
        and storages.of(result) is storage
        and storages.is_on_gpu(tensor) != to_gpu
    ):
        result = result.clone(memory_format=memory_format or torch.preserve_format)
    storages.carry_poison(tensor, result)
    if to_gpu:
        storages.put_on_gpu([result])
    return result


def _to(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tensor, *rest = args
    where = rest[0] if rest else kwargs.get("device", kwargs.get("other", kwargs.get("tensor")))
    if isinstance(where, torch.Tensor):
        to_gpu = storages.is_on_gpu(where)
    elif where is None or isinstance(where, (torch.dtype, type)):
        to_gpu = storages.is_on_gpu(tensor)
    elif to_gpu := _is_gpu(where):
        rest, kwargs = ([_CPU, *rest[1:]], kwargs) if rest else (rest, {**kwargs, "device": _CPU})
    return _moved(tensor, func(tensor, *rest, **kwargs), to_gpu, kwargs.get("memory_format"))


def _cuda(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    _is_gpu(args[1] if len(args) > 1 else kwargs.get("device"))
    memory_format = kwargs.get("memory_format", torch.preserve_format)
    return _moved(args[0], args[0].cpu(memory_format=memory_format), True, memory_format)


def _cpu(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return _moved(args[0], func(*args, **kwargs), False, kwargs.get("memory_format"))


def _type_as(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    other = args[1] if len(args) > 1 else kwargs["other"]
    return _moved(args[0], func(*args, **kwargs), storages.is_on_gpu(other), None)


def _expose(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    storages.expose(args[0])
    return func(*args)


def _register_hook(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    tensor, hook = *args, *kwargs.values()

    def hook_on_gpu(gradient: Any) -> Any:
        with internals.without_torch_functions():
            storages.put_on_gpu([gradient])
        return hook(gradient)

    return func(tensor, hook_on_gpu if storages.is_on_gpu(tensor) else hook)


def _product(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    """Only CUDA's take an `out_dtype`. Widening the factors first is exact."""
    if "out_dtype" not in kwargs:
        return call(func, args, kwargs)

    def widened(*args: Any, out_dtype: torch.dtype, **kwargs: Any) -> Any:
        return func(*(tensor.to(out_dtype) for tensor in args), **kwargs)

    return call(func, args, kwargs, widened)


def _answering(answer: object) -> Handler:
    return lambda func, args, kwargs: (
        answer if storages.is_on_gpu(args[0]) else func(*args, **kwargs)
    )


def _plainly(func: Function, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
    return func(*args, **kwargs)


def _move_storage(move: Function, storage: Any, device: Any, non_blocking: bool) -> Any:
    """`torch.load` does this for what was saved from a GPU."""
    if not _is_gpu(device):
        return move(storage, device, non_blocking)
    with internals.without_torch_functions():
        copy = storage.clone()
    storages.put_storage_on_gpu(copy)
    return copy


def hook(patches: Patches) -> None:
    handlers.update(
        {
            Tensor.to: _to,
            Tensor.cuda: _cuda,
            Tensor.cpu: _cpu,
            Tensor.type_as: _type_as,
            Tensor.data_ptr: _expose,
            Tensor.untyped_storage: _expose,
            Tensor.register_hook: _register_hook,
            Tensor.pin_memory: lambda func, args, kwargs: args[0].clone(),
            Tensor.record_stream: _answering(None),
            Tensor.get_device: _answering(0),
            Tensor.device.__get__: _answering(cuda.DEVICE),
            Tensor.is_cuda.__get__: _answering(True),
            Tensor.is_cpu.__get__: _answering(False),
            torch.device: _plainly,
            internals.parse_to: _plainly,
        }
    )
    # These give no tensor, and are called all the time.
    queries = [Tensor.size, Tensor.stride, Tensor.numel, Tensor.dim, Tensor.is_contiguous]
    queries += [
        getattr(Tensor, name).__get__ for name in ("shape", "dtype", "ndim", "requires_grad")
    ]
    handlers.update(dict.fromkeys(queries, _plainly))
    handlers.update(dict.fromkeys([torch.mm, torch.bmm, torch.addmm, torch.baddbmm], _product))
    patches.callback(handlers.clear)
    patches.wrap(*internals.MOVE_STORAGE, _move_storage)
