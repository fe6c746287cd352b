"""The padding of a ragged block that is a view of global memory, on a GPU.

A view drops what is stored past the array's edge, but in Pallas the kernel can read it back. So such
a block gets a buffer too: stores go to both, and loads take the padding from the buffer.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from .. import _internals
from .._internals import Equation, Jaxpr, Literal
from . import allocation, arithmetic, edges, memory, nesting, views
from .translator import Translator
from .values import Ref, constant

Indices = tuple[Any, ...]


def is_ragged(spec: Any) -> bool:
    sides = zip(spec.block_shape, spec.array_aval.shape, strict=True)
    return any(
        type(side).__name__ == "Element" or extent % getattr(side, "block_size", 1)
        for side, extent in sides
    )


def is_read_back(jaxpr: Jaxpr, refs: Sequence[Any]) -> bool:
    """Whether what is written to these references' padding may reach anything but that padding.

    In the usual `y_ref[...] += x` it can't, so that needs no buffer.
    """
    written = _internals.written_inputs(jaxpr)
    return any(ref in written for ref in refs) and _spreads(jaxpr, set(refs), {})


class Buffer:
    """It has the shape of a block, or if it `is_lasting` that of the array with all its padding."""

    def __init__(self, t: Translator, array: Ref, spec: Any, *, is_lasting: bool) -> None:
        self._t, self._array, self.is_lasting = t, array, is_lasting
        self._margins = [_margin(side) for side in spec.block_shape]
        padded = zip(array.shape, self._margins, strict=True)
        shape = [before + size + after for size, (before, after) in padded]
        shape = shape if is_lasting else _internals.block_declaration(spec).aval.shape
        self._memory = allocation.buffer_like(t, replace(array, shape=tuple(shape)), "padding")
        if is_lasting:
            self.clear()

    def block(self, ranges: Sequence[views.Range]) -> Ref:
        """A view of the array, whose padding is here."""
        t, own = self._t, self._memory
        if self.is_lasting:
            shifted = [
                it._replace(start=t.offset(it.start, constant(before)))
                for it, (before, _) in zip(ranges, self._margins, strict=True)
            ]
            own = views.sliced(t, own, shifted)
        part = views.sliced(t, edges.zero_padded(t, self._array), ranges)
        assert part.padding
        return replace(part, padding=replace(part.padding, buffer=own))

    def clear(self) -> None:
        """Leaves it undefined, as a new block's padding is."""
        t, array = self._t, self._array
        if self._memory.space == "shared":
            t.do(f"forget {self._memory}")
            return
        past_the_end = [views.Range(constant(size), None) for size in array.shape]
        memory.fill(t, self._memory, memory.load(t, views.sliced(t, array, past_the_end)))


def _margin(side: Any) -> tuple[int, int]:
    """How far a block can reach before an axis of the array, and after it."""
    reach = getattr(side, "block_size", 1) - 1
    if type(side).__name__ == "Element":
        return side.padding[0] + reach, side.padding[1] + reach
    return 0, reach


def _spreads(jaxpr: Jaxpr, refs: set[Any], loaded: dict[Any, Indices]) -> bool:
    """`loaded` gains each value that is made elementwise from a load, with the load's indices."""
    for equation in jaxpr.eqns:
        operands = [atom for atom in equation.invars if type(atom) is not Literal]
        sources = [loaded[atom] for atom in operands if atom in loaded]
        if bodies := nesting.bodies(equation):
            if (sources or refs.intersection(operands)) and any(
                _spreads_within(equation, body, refs, loaded) for body in bodies
            ):
                return True
        elif (leaves := nesting.indexing(equation)) is not None and equation.invars[0] in refs:
            keys = (repr(it.val) if type(it) is Literal else it for it in leaves)
            indices = (equation.params["tree"], *keys)
            if any(source != indices for source in sources) or loaded.keys() & set(indices):
                return True
            loaded.update(dict.fromkeys(equation.outvars, indices))
        elif sources:
            if not _is_elementwise(equation, loaded) or any(it != sources[0] for it in sources):
                return True
            loaded[equation.outvars[0]] = sources[0]
    return False


def _spreads_within(
    equation: Equation, body: nesting.Body, refs: set[Any], loaded: dict[Any, Indices]
) -> bool:
    is_call = equation.primitive.name == "jit"
    if not is_call and any(type(it) is not Literal and it in loaded for it in equation.invars):
        return True
    inner = {it: loaded[outer] for outer in loaded for it in body.variables_for(outer)}
    if _spreads(body.jaxpr, {it for ref in refs for it in body.variables_for(ref)}, inner):
        return True
    results = {
        position: inner[atom]
        for position, atom in enumerate(body.jaxpr.outvars)
        if type(atom) is not Literal and atom in inner
    }
    if is_call:
        loaded.update({equation.outvars[position]: it for position, it in results.items()})
    return bool(results) and not is_call


def _is_elementwise(equation: Equation, loaded: dict[Any, Indices]) -> bool:
    return equation.primitive.name in arithmetic.ELEMENTWISE and all(
        atom.aval.shape == equation.outvars[0].aval.shape
        for atom in equation.invars
        if type(atom) is not Literal and atom in loaded
    )
