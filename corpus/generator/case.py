"""What a case is: a kernel, its arguments, and either an answer or a fault."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, Literal, Protocol

from .arrays import Array

Json = dict[str, Any]
Edit = Callable[[str], str]
Fault = Literal[
    "race",
    "deadlock",
    "out-of-bounds",
    "divergence",
    "uninitialized",
    "misaligned",
    "barrier-misuse",
    "fault",
]


@dataclass(frozen=True, eq=False)
class Buffer:
    """An array in global memory. It starts as zeros unless `initial` is given."""

    name: str
    like: Array
    initial: Array | None = None
    expected: Array | None = None
    atol: float = 0.0
    rtol: float = 0.0
    # Pointers, maps and numbers that lie over the contents, by their offsets in bytes.
    fields: Mapping[int, Argument] = field(default_factory=dict)


def given(name: str, array: Array) -> Buffer:
    return Buffer(name, array, initial=array)


def result(
    name: str, expected: Array, atol: float = 0.0, rtol: float = 0.0, initial: Array | None = None
) -> Buffer:
    return Buffer(name, expected, initial, expected, atol, rtol)


def scratch(name: str, like: Array) -> Buffer:
    return Buffer(name, like)


@dataclass(frozen=True)
class TensorMap:
    """Triton chooses the swizzle itself, and may split the box."""

    buffer: Buffer
    box: Sequence[int]
    swizzle: int = 0
    # Gluon only: the bases that spread the box over a cluster's blocks.
    cluster_layout: Sequence[Sequence[int]] = ()
    # The part of the buffer that the map covers, if not all of it.
    window: tuple[slice, ...] = ()
    # More keys of the launch file's map, such as `fill` or `im2col`.
    options: Json = field(default_factory=dict)

    def view(self) -> Array:
        return self.buffer.like[self.window]

    def param(self) -> Json:
        spec: Json = {"buffer": self.buffer.name, "box": list(self.box), "swizzle": self.swizzle}
        if self.window:
            view = self.view()
            spec["offset"] = view.ctypes.data - self.buffer.like.ctypes.data
            spec["shape"] = view.shape
            spec["strides"] = [stride // view.itemsize for stride in view.strides]
        return {"tensor_map": spec | self.options}


@dataclass(frozen=True)
class Struct:
    size: int
    fields: Mapping[int, Argument]


Argument = Buffer | TensorMap | Struct | int | float


def fields_of(owner: Buffer | Struct) -> Json:
    """The launch file's `fields` key, if there are any."""
    fields = [{"at": at} | param(value) for at, value in owner.fields.items()]
    return {"fields": fields} if fields else {}


def _buffers_in(arguments: Iterable[Argument]) -> Iterator[Buffer]:
    for argument in arguments:
        owner = argument.buffer if isinstance(argument, TensorMap) else argument
        if isinstance(owner, Buffer):
            yield owner
        if isinstance(owner, Buffer | Struct):
            yield from _buffers_in(owner.fields.values())


def param(argument: Argument) -> Json:
    """The launch file's entry for an argument that is one `.param`."""
    if isinstance(argument, TensorMap):
        return argument.param()
    if isinstance(argument, Struct):
        return {"struct": {"size": argument.size} | fields_of(argument)}
    if isinstance(argument, Buffer):
        return {"buffer": argument.name}
    return {"i32" if isinstance(argument, int) else "f32": argument}


@dataclass(frozen=True)
class Compiled:
    """A kernel's PTX, and the part of its launch that the compiler decides."""

    ptx: str
    entry: str
    block: Sequence[int]
    cluster: int
    dynamic_shared_bytes: int
    params: list[Json]


class Kernel(Protocol):
    def compile(self, arguments: Sequence[Argument], line_info: bool) -> Compiled: ...

    def source(self) -> tuple[str, str]:
        """The name that `.file` gives the source file, and its text."""


@dataclass(frozen=True)
class Case:
    name: str
    kernel: Kernel
    arguments: Sequence[Argument]
    # Counts clusters, as Triton does.
    grid: Sequence[int] = (1,)
    fault: Fault | None = None
    edit: Edit | None = None
    # Keeps line information. The report must name the lines with a `blamed: NAME` comment.
    blame: bool = False
    printed: str = ""
    cooperative: bool | None = None

    def buffers(self) -> list[Buffer]:
        return list(dict.fromkeys(_buffers_in(self.arguments)))

    def twin(self, name: str, fault: Fault, **changes: Any) -> Case:
        """This case with one thing wrong: `changes` replaces its kernel, arguments or `edit`."""
        return replace(self, name=f"fault_{name}", fault=fault, **changes)
