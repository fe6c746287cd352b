"""The padding of a ragged block that is a view of global memory, on a GPU.

A view drops what is stored past the array's edge, but in Pallas the kernel can read it back. So such
a block gets a buffer too: stores go to both, and loads take the padding from the buffer.
"""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace
from typing import Any

from .. import _internals
from . import allocation, edges, memory, views
from .translator import Translator
from .values import Ref, constant


class Buffer:
    """It has the shape of a block, or if it `is_lasting` that of the array with all its padding.

    Along the grid's axes in `shared_along`, which keep to their own elements, there is only one.
    """

    def __init__(
        self,
        t: Translator,
        array: Ref,
        spec: Any,
        *,
        is_lasting: bool,
        has_edges: bool,
        shared_along: Collection[Hashable],
    ) -> None:
        self._t, self._array, self.is_lasting = t, array, is_lasting
        self.is_shared = bool(shared_along)
        self._margins = [_margin(*it) for it in zip(spec.block_shape, array.shape, strict=True)]
        padded = zip(array.shape, self._margins, strict=True)
        shape = [before + size + after for size, (before, after) in padded]
        shape = shape if is_lasting else _internals.block_declaration(spec).aval.shape
        like = replace(array, shape=tuple(shape))
        self._memory = allocation.buffer_like(t, like, "padding", has_edges, shared_along)
        if is_lasting and not self.is_shared:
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

    def clear(self, block: Ref | None = None) -> None:
        """Leaves it undefined, as a new block's padding is: all of it, or one `block`'s part."""
        t, array = self._t, self._array
        if self._memory.space == "shared":
            t.ir.forget(self._memory)
            return
        part = block.padding.buffer if block and block.padding else self._memory
        assert part
        past_the_end = [views.Range(constant(size), None) for size in array.shape]
        memory.fill(t, part, memory.load(t, views.sliced(t, array, past_the_end)))


def _margin(side: Any, extent: int) -> tuple[int, int]:
    """How far a block can reach before an axis of the array, and after it."""
    size = getattr(side, "block_size", 1)
    if type(side).__name__ == "Element":
        return side.padding[0] + size - 1, side.padding[1] + size - 1
    return 0, -extent % size
