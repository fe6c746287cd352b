"""Finds the tensors that a kernel may reach through the addresses in its arguments."""

import bisect
from collections.abc import Iterator, Sequence
from typing import Any

import torch

from . import storages
from .arguments import Parameter, Tensor

_WORD = 8


def _words(tensor: Tensor) -> torch.Tensor:
    """The aligned words from its first element to its last."""
    start = tensor.address - tensor.storage.data_ptr()
    steps = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides))
    end = start + tensor.element_bytes * (steps + 1)
    first = -(-start // _WORD)
    count = max(end // _WORD - first, 0)
    words = torch.empty(0, dtype=torch.int64, device="cpu")
    return words.set_(tensor.storage, first, [count]) if count else words


def _whole(name: str, storage: Any) -> Tensor:
    size = storages.element_bytes(storage)
    poison = storages.poison_bytes(storage)
    return Tensor(name, storage.data_ptr(), size, [storage.nbytes() // size], [1], poison, storage)


def reachable(parameters: Sequence[tuple[str, Parameter]]) -> list[Tensor]:
    """Each is a whole storage, named by where its address was found. Tables may point to tables."""
    live = {it.data_ptr(): it for it in storages.exposed.values() if it.nbytes()}
    starts = sorted(live)
    if not starts:
        return []
    low, high = starts[0], starts[-1] + live[starts[-1]].nbytes()

    def addresses(name: str, parameter: Parameter) -> Iterator[tuple[str, int]]:
        if isinstance(parameter, bytes):
            yield f"*{name}", int.from_bytes(parameter, "little")
        elif isinstance(parameter, Tensor) and parameter.address:
            words = _words(parameter)
            places = ((words >= low) & (words < high)).nonzero().flatten()
            for at, word in zip(places.tolist(), words[places].tolist(), strict=True):
                yield f"*{name}[{at}]", word

    found: dict[int, Tensor] = {}
    pending = list(parameters)
    while pending:
        for name, address in addresses(*pending.pop(0)):
            start = starts[bisect.bisect_right(starts, address) - 1]
            if start not in found and 0 <= address - start < live[start].nbytes():
                found[start] = _whole(name, live[start])
                pending.append((f"({name})", found[start]))
    return list(found.values())
