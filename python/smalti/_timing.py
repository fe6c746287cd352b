"""A floor on a kernel's time, and an estimate of it. Neither runs the kernel."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from smalti import _arrays, _native
from smalti._errors import error

type Supply = Callable[[int], Any]
"""Gives the input at a position, or None if its values aren't known."""


@dataclass(frozen=True)
class Load:
    """The least time for which a kernel keeps one resource busy."""

    seconds: float
    """On the multiprocessor that gets the most."""
    seconds_if_even: float
    """If every multiprocessor had an equal share. It is less when some are idle."""


@dataclass(frozen=True)
class Floor:
    """A lower bound on a kernel's time: what its busiest resource needs at the card's peak rates."""

    seconds: float
    busiest: str
    """One of the keys of `loads`."""
    loads: dict[str, Load]
    """For `tensor cores`, `special functions`, `issue slots`, `shared memory`, `L2` and `DRAM`."""
    gpu: str
    dram_bytes: int
    blocks: int
    blocks_counted: int
    """The other blocks are taken to be like these."""
    left_out: tuple[tuple[str, int], ...]
    """The files and lines whose work depends on what the kernel computes, and isn't counted."""
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


@dataclass(frozen=True)
class Estimate:
    """A predicted time, from a replay of the kernel's copies, products and waits."""

    seconds: float
    median_error: float | None
    """Relative, on recorded timings of this card. None if that has not been measured."""
    floor: Floor
    _text: str = field(repr=False)

    def __str__(self) -> str:
        return self._text


def floor(
    compiled: _native.Compiled, supply: Supply, warm: bool, multiprocessors: int | None
) -> Floor:
    count = _count(multiprocessors)
    return _floor(**_native.floor(compiled, partial(packed, supply), warm, count))


def estimate(
    compiled: _native.Compiled, supply: Supply, warm: bool, multiprocessors: int | None
) -> Estimate:
    it = _native.estimate(compiled, partial(packed, supply), warm, _count(multiprocessors))
    return Estimate(it["seconds"], it["median_error"], _floor(**it["floor"]), it["text"])


def _count(multiprocessors: int | None) -> int | None:
    if multiprocessors is not None and not 0 < multiprocessors < 1 << 16:
        message = f"`multiprocessors` is {multiprocessors}"
        raise error("bad-arguments", message, "give a number from 1 to 65,535")
    return multiprocessors


def _floor(loads: Any, left_out: Any, text: str, **others: Any) -> Floor:
    by_name = {name: Load(*seconds) for name, *seconds in loads}
    return Floor(loads=by_name, left_out=tuple(left_out), _text=text, **others)


def has_values(array: Any) -> bool:
    """False for None, and for a description such as `jax.ShapeDtypeStruct`."""
    return hasattr(array, "__array__") or hasattr(array, "__dlpack__")


def packed(supply: Supply, position: int) -> Any:
    """An input's type and bytes, if it has values."""
    if not has_values(given := supply(position)):
        return None
    array = _arrays.to_numpy(given)
    return _arrays.type_of(array), _arrays.to_bytes(array)
