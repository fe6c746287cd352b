"""A TPU's copies, which count their bytes on semaphores."""

from collections.abc import Sequence
from typing import Any, Literal, NamedTuple

from .._internals import Equation, Slice, TransformedRef
from . import memory, mesh, views
from .translator import Translator, rule
from .values import ZERO, Ref, Unsupported, Value, bits, constant


class _Part(NamedTuple):
    """The positions along an axis, where the jaxpr computes how many there are."""

    start: Value
    positions: Value


class End(NamedTuple):
    ref: Ref
    """It has all of each axis that has a part."""
    parts: dict[int, _Part]

    def part(self, axis: int) -> _Part:
        return self.parts.get(axis) or _Part(ZERO, constant(self.ref.shape[axis]))


class _Action(NamedTuple):
    kind: Literal["start", "wait", "wait for sending"]
    to: mesh.Destination | None


@rule("dma_start", "dma_wait")
def _dma(t: Translator, equation: Equation, *leaves: Any) -> None:
    source, target, semaphore, sent, device = equation.params["tree"].unflatten(leaves)
    if equation.params.get("add"):
        raise Unsupported("a DMA that adds", "copy into VMEM, and add there")
    if semaphore is None:
        raise Unsupported("a DMA with no semaphore", "pass a `pltpu.SemaphoreType.DMA`")
    if device is None and sent is not None:
        raise Unsupported("a semaphore for the source of a local DMA", "wait for the whole DMA")
    to = None if device is None else mesh.destination(t, device, equation.params["device_id_type"])
    if equation.primitive.name == "dma_start":
        _branch(t, _Action("start", to), [source, target, semaphore, *([sent] if to else [])])
    elif equation.params.get("is_wait_send"):
        # JAX has swapped the two ends, and their semaphores.
        _branch(t, _Action("wait for sending", to), [target, source, semaphore])
    else:
        _branch(t, _Action("wait", to), [source, target, semaphore])


def _branch(t: Translator, action: _Action, refs: list[Any]) -> None:
    """Each choice of `pl.select_ref` gets a DMA of its own. One out of range takes the last."""
    chains = [chain(ref) for ref in refs]
    at = next((i for i, (ref, _) in enumerate(chains) if not isinstance(ref, Ref)), None)
    if at is None:
        _copy(t, action, *chains)
        return
    options, (choice, *later) = chains[at]

    def choose(first: int) -> list[Value]:
        def take() -> list[Value]:
            ref, own = chain(options[first])
            _branch(t, action, [*chains[:at], (ref, [*own, *later]), *chains[at + 1 :]])
            return []

        if first == len(options) - 1:
            return take()
        return t.branch(t.apply("eq", t.index(choice.idx), first), take, lambda: choose(first + 1))

    choose(0)


def chain(ref: Any) -> tuple[Any, Sequence[Any]]:
    """A reference, or several to choose from, and their transforms."""
    if isinstance(ref, TransformedRef):
        inner, earlier = chain(ref.ref) if isinstance(ref.ref, TransformedRef) else (ref.ref, ())
        return inner, [*earlier, *ref.transforms]
    return ref if isinstance(ref, tuple) else (ref, ())


def _copy(t: Translator, action: _Action, *chains: tuple[Ref, Sequence[Any]]) -> None:
    is_start = action.kind == "start"
    source, target = (end(t, is_start, *it) for it in chains[:2])
    semaphore, ranges = views.view(t, *chains[2]), []
    if (
        len({(it.held or it.dtype, it.held and it.conversion) for it in (source.ref, target.ref)})
        > 1
    ):
        memory.plain(source.ref if source.ref.held else target.ref)
    for axis in sorted({*source.parts, *target.parts}):
        (start, own), (to, count) = source.part(axis), target.part(axis)
        if is_start:
            differ = t.convert(t.apply("ne", own, count), "i32")
            t.promise(differ, 1, f"the two ends of a DMA differ in size along axis {axis}")
        is_padded = any(_is_rounded_up(t, count, it.ref, axis) for it in (source, target))
        ranges.append((axis, start, to, count, is_padded))
    if not is_start:
        is_sender = action.kind == "wait for sending"
        t.ir.wait_dma(source.ref, target.ref, semaphore, ranges, on=action.to, sent=is_sender)
        return
    ends = memory.kept_in_view(t, source.ref), memory.written(memory.kept_in_view(t, target.ref))
    if action.to:
        t.ir.dma(*ends, semaphore, ranges, remote=(action.to, views.view(t, *chains[3])))
        return
    if semaphore.space == "semaphore":
        t.ir.dma(*ends, semaphore, ranges)
        return
    own_semaphore = t.ir.dma_semaphores(())
    t.ir.dma(*ends, own_semaphore, ranges)
    t.ir.wait_dma(*ends, own_semaphore, ranges)
    t.ir.signal(semaphore, constant(1))
    t.fall_back(
        t.place,
        "a DMA on a regular semaphore is waited for as soon as it starts",
        "to work while it runs, give it a `pltpu.SemaphoreType.DMA`",
    )


def end(t: Translator, is_start: bool, ref: Ref, transforms: Sequence[Any]) -> End:
    first = next((i for i, it in enumerate(transforms) if _counts(it)), len(transforms))
    ref = views.view(t, ref, transforms[:first])
    if first == len(transforms):
        return End(ref, {})
    ranges = views.ranges_of(t, ref.shape, ())
    counts: dict[int, Value] = {}
    for indexer in transforms[first:]:
        if type(indexer).__name__ != "NDIndexer":
            what = "a reshape or a bitcast of a slice whose size is known only at run time"
            raise Unsupported(what, "apply it before you slice")
        kept = [axis for axis, it in enumerate(ranges) if it.size is not None]
        own = _counts(indexer)
        for position, (axis, index) in enumerate(zip(kept, indexer.indices, strict=True)):
            if type(index) is Slice and index.stride != 1:
                raise Unsupported("a DMA with a stride", "copy the rows in a loop")
            first_only = Slice(index.start, 1) if position in own else index
            start, size, _ = views.range_of(t, first_only, ranges[axis].size or 1)
            if is_start and indexer is not transforms[first]:
                part = _Part(start, t.index(own.get(position, size or 1)))
                _promise_within(t, part, t.index(counts.get(axis, ranges[axis].size)))
            ranges[axis] = views.Range(t.offset(ranges[axis].start, start), size)
            counts.pop(axis, None)
            if position in own:
                counts[axis] = t.index(own[position])

    parts, kept = {}, [axis for axis, it in enumerate(ranges) if it.size is not None]
    for axis, count in counts.items():
        if count.known and not _is_rounded_up(t, count, ref, axis):
            ranges[axis] = ranges[axis]._replace(size=count.known)
        else:
            parts[kept.index(axis)] = _Part(ranges[axis].start, count)
            ranges[axis] = views.Range(ZERO, ref.shape[axis])
    return End(views.sliced(t, ref, ranges), parts)


def _counts(transform: Any) -> dict[int, Value | int]:
    """By axis, the sizes in an indexer that no view can have."""
    return {
        axis: index.size
        for axis, index in enumerate(getattr(transform, "indices", ()))
        if type(index) is Slice and (isinstance(index.size, Value) or index.size == 0)
    }


def _promise_within(t: Translator, part: _Part, room: Value) -> None:
    start, count = part
    leaves = t.apply("or", t.apply("lt", start, 0), t.apply("gt", t.offset(start, count), room))
    is_broken = t.convert(t.apply("and", leaves, t.apply("gt", count, 0)), "i32")
    t.promise(is_broken, 1, "a DMA leaves the slice that its own is taken from")


def _is_rounded_up(t: Translator, count: Value, ref: Ref, axis: int) -> bool:
    """Whether it counts whole tiles of a ragged axis, as `emit_pipeline` does to reach the end."""
    size, from_last = ref.shape[axis], len(ref.shape) - axis
    packing = 32 // bits(ref.held or ref.dtype)
    rows = max(min(1 << (size - 1).bit_length(), 8), packing)
    tile = {1: 128, 2: rows}.get(from_last, 1)
    factor = t.multiples.get(count.handle, 1) if count.known is None else count.known
    if t.subcores and count.known is not None:
        return False
    # On a SparseCore it may round to that one's tiles, or to a TensorCore's.
    tiles = [tile, 8 * 32 // bits(ref.dtype)] if t.subcores and from_last == 1 else [tile]
    return any(size % it != 0 and factor % it == 0 for it in tiles)
