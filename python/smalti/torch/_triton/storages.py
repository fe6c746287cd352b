"""What is known of a CPU tensor's storage, and so of all its views.

It is kept in attributes of the storage's Python object, which lives as long as the storage.
"""

import weakref
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

import torch

from smalti import _native

from .. import _options
from . import internals

_PLAIN = (torch.Tensor, torch.nn.Parameter)

exposed: weakref.WeakValueDictionary[int, Any] = weakref.WeakValueDictionary()
"""The storages whose address has been asked for, by that address. Only those can be in a table."""


def of(tensor: Any) -> Any:
    """None for what has no memory of its own on the CPU. `TorchFunctionMode`s must be off."""
    if not isinstance(tensor, torch.Tensor):
        return None
    try:
        is_real = type(tensor) in _PLAIN or not torch._C._dispatch_keys(tensor).has(_PYTHON)
        is_real = is_real and tensor.is_cpu and not internals.is_functional(tensor)
        return tensor.untyped_storage() if is_real else None
    except (NotImplementedError, RuntimeError):
        inner = internals.under_transform(tensor)
        return None if inner is None else of(inner)


_PYTHON = internals.native.DispatchKey.Python


def is_on_gpu(tensor: Any) -> bool:
    return hasattr(of(tensor), "_smalti_on_gpu")


def put_on_gpu(values: Iterable[Any], except_for: Iterable[Any] = ()) -> None:
    """The tensors among `values`, unless they are views of those in `except_for`."""
    kept = {id(storage) for storage in map(of, except_for)}
    for storage in map(of, tensors_in(values)):
        if storage is not None and id(storage) not in kept:
            put_storage_on_gpu(storage)


def place(tensor: Any, on_gpu: bool, except_for: Iterable[Any]) -> None:
    """On either side, unless it is a view of one in `except_for`."""
    storage = of(tensor)
    if storage is None or is_on_gpu(tensor) == on_gpu:
        return
    if not any(storage is of(other) for other in except_for):
        put_storage_on_gpu(storage) if on_gpu else delattr(storage, "_smalti_on_gpu")


def put_storage_on_gpu(storage: Any) -> None:
    storage._smalti_on_gpu = True


def tensors_in(values: Iterable[Any]) -> list[torch.Tensor]:
    found = []
    for value in values:
        if isinstance(value, torch.Tensor):
            found.append(value)
        elif isinstance(value, (list, tuple)) and value and type(value[-1]) is not int:
            found += tensors_in(value)
    return found


def expose(tensor: torch.Tensor) -> None:
    storage = of(tensor)
    if storage is not None and exposed.get(address := storage.data_ptr()) is not storage:
        exposed[address], storage._smalti_element_bytes = storage, tensor.element_size()


def element_bytes(storage: Any) -> int:
    """Of the first tensor that exposed it."""
    return int(storage._smalti_element_bytes)


def _least_poison(dtype: torch.dtype) -> int:
    """The fewest bytes of poison that real data of this type can't be taken for."""
    is_telling = dtype.itemsize >= (2 if dtype.is_floating_point else 4) or dtype is torch.bool
    return min(dtype.itemsize, 8) if is_telling else 8


def poison(tensor: torch.Tensor) -> None:
    """For one that has just been allocated."""
    storage = of(tensor)
    if storage is not None and _options.current().simulation.checks:
        _native.poison_memory(storage.data_ptr(), storage.nbytes())
        storage._smalti_poison = _least_poison(tensor.dtype)


def poison_bytes(storage: Any, dtype: torch.dtype | None = None) -> int:
    """How many bytes of poison in a row are undefined, or 0 if it has none."""
    own: int = getattr(storage, "_smalti_poison", 0)
    return max(own, _least_poison(dtype)) if own and dtype else own


def declare_written(storage: Any) -> None:
    storage._smalti_poison = 0


def carry_poison(source: Any, copy: Any) -> None:
    """A copy of the same type has the same bits."""
    size = poison_bytes(of(source))
    if size and copy.dtype == source.dtype and (storage := of(copy)) is not None:
        storage._smalti_poison = size


def declare_overwritten(tensor: Any) -> None:
    """What PyTorch has written all over is data, even if it looks like poison."""
    storage = of(tensor)
    if poison_bytes(storage) and tensor.nbytes == storage.nbytes() and 0 not in tensor.stride():
        declare_written(storage)


type _Saved = dict[int, tuple[Any, Any, int]]
"""By `id`: a storage, a copy of it, and its bytes of poison."""
_saved: ContextVar[tuple[_Saved, ...]] = ContextVar("saved", default=())


def save(found: Iterable[Any]) -> None:
    """Has each open `restoring` put these storages back too."""
    for storage in found:
        for saved in _saved.get():
            if storage is not None and id(storage) not in saved:
                saved[id(storage)] = storage, storage.clone(), poison_bytes(storage)


@contextmanager
def restoring(values: Iterable[Any]) -> Iterator[None]:
    """Puts back what the tensors among `values`, or their descriptors, hold now."""
    saved: _Saved = {}
    token = _saved.set((*_saved.get(), saved))
    try:
        with internals.without_torch_functions():
            flat = [it for each in values for it in (each if isinstance(each, tuple) else [each])]
            save(map(of, tensors_in(getattr(value, "base", value) for value in flat)))
        yield
    finally:
        _saved.reset(token)
        with internals.without_torch_functions():
            for storage, copy, poisoned in saved.values():
                storage.copy_(copy)
                storage._smalti_poison = poisoned
