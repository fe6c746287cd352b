"""A vector subcore's gathers and scatters: DMAs in which one side is indexed by an array."""

import math
from collections.abc import Sequence
from contextlib import nullcontext
from copy import copy
from typing import Any

from .._internals import Equation, Slice, TransformedRef
from . import dma, memory, views
from .translator import Translator
from .values import Ref, Unsupported, Value


def translate(t: Translator, equation: Equation, *leaves: Any) -> Any:
    """Gives `NotImplemented` for any other DMA."""
    *ends, semaphore, sent, device = equation.params["tree"].unflatten(leaves)
    chains = [dma.chain(end) for end in ends]
    is_indexed = [any(map(_arrays_in, transforms)) for _, transforms in chains]
    if not any(is_indexed):
        return NotImplemented
    if all(is_indexed) or not all(isinstance(ref, Ref) for ref, _ in chains):
        what = "a DMA by index that has indices on both sides, or a choice of references"
        raise Unsupported(what, "gather into VMEM, and scatter from there")
    if semaphore is None or sent is not None or device is not None:
        what = "a DMA by index that is remote, or counts on another semaphore than its own"
        raise Unsupported(what, "pass one semaphore, and `wait` for it")
    starts, scatters = equation.primitive.name == "dma_start", is_indexed[1]
    far, axis, indices, ignored = _far_side(t, *chains[scatters])
    near = dma.end(t, starts, *chains[not scatters])
    if far.held != near.ref.held or equation.params.get("add"):
        memory.plain(far if far.held else near.ref)
    if scatters and starts:
        memory.written(far)

    ranges = []
    if isinstance(indices, Value):
        indices = t.whole(t.index(indices))
    else:
        listed = dma.end(t, starts, *dma.chain(indices))
        indices = memory.plain(listed.ref)
        if listed.parts or near.parts:
            (first, count), (to, rows) = listed.part(0), near.part(0)
            differ = t.convert(t.apply("ne", count, rows), "i32")
            t.promise(differ, 1, "a DMA hasn't as many indices as rows")
            ranges = [(0, first, to, rows, False)]
    if near.parts.keys() - ({0} if ranges else set()) or (ranges and axis):
        what = "this slice, whose size is known only at run time, in a DMA by index"
        raise Unsupported(what, "only the first axis may have one, and the indices must be in VMEM")

    counter, leading = views.resolved(t, semaphore), far.shape[:axis]
    if leading and starts:
        message = f"a DMA by index along axis {axis} is {math.prod(leading)} DMAs, in a loop"
        t.fall_back(t.place, message, "lay the array out with that axis first")
    with t.loop(math.prod(leading)) if leading else nullcontext() as turn:
        at = [] if turn is None else t.unravel(turn, leading)
        sides = [_inside(t, ref, at) for ref in (memory.kept_in_view(t, far), near.ref)]
        t.ir.indexed_dma(
            (sides[scatters], sides[not scatters], counter, indices),
            ranges,
            scatters=scatters,
            ignored=ignored,
            adds=equation.params.get("add", False),
            waits=not starts,
        )
    return None


def _arrays_in(transform: Any) -> list[int]:
    """The axes that it indexes by an array, or by a reference to one."""
    return [
        axis
        for axis, index in enumerate(getattr(transform, "indices", ()))
        if isinstance(index, Ref | TransformedRef)
        or hasattr(index, "ignored_value")
        or (isinstance(index, Value) and index.shape)
    ]


def _far_side(t: Translator, ref: Ref, transforms: Sequence[Any]) -> tuple[Ref, int, Any, Any]:
    """A view with all of the indexed axis, which of its axes that is, the indices, and one to ignore."""
    *earlier, indexer = transforms
    axes = _arrays_in(indexer)
    if len(axes) != 1 or any(map(_arrays_in, earlier)):
        what = "a DMA with several arrays of indices, or a transform after them"
        raise Unsupported(what, "give it one, in the last brackets")
    (axis,), whole = axes, copy(indexer)
    kept = sum(type(it) is Slice for it in indexer.indices[:axis])
    if kept and sum(type(it) is not Slice for it in indexer.indices) > 1:
        what = "a DMA with a scalar index beside its array, and a slice before that"
        raise Unsupported(what, "put the scalar in earlier brackets")
    # Its constructor would check leaves that are no longer JAX's.
    whole.indices = tuple(
        Slice(0, indexer.shape[axis]) if at == axis else it for at, it in enumerate(indexer.indices)
    )
    given = indexer.indices[axis]
    ignored = getattr(given, "ignored_value", None)
    return views.view(t, ref, [*earlier, whole]), kept, getattr(given, "values", given), ignored


def _inside(t: Translator, ref: Ref, at: Sequence[Value]) -> Ref:
    """What lies at these positions of the first axes."""
    ranges = [views.Range(index, None) for index in at]
    return views.sliced(t, ref, ranges and ranges + views.ranges_of(t, ref.shape[len(at) :], ()))
