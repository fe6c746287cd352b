"""Whether what a kernel loads from a ragged block's padding can reach anything but that padding.

An element is padding if it is past the edge along any ragged axis. So a value made from loads has an
`Edge` for each such axis, and may be stored where the reference has all of the same ones.
"""

import math
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from .._internals import Equation, Jaxpr, Literal, Slice
from . import arithmetic, footprints, nesting, spans

_NEVER_LOAD_PADDING = (
    *("mgpu_atomic_store", "copy_smem_to_gmem", "async_prefetch"),
    "copy_gmem_to_smem",  # It finds zeros there.
)


class Edge(NamedTuple):
    source: Hashable
    """Which block's, along which of its axes, and how that was indexed."""
    axis: int | None
    """The value's axis that crosses it. With none, all the value's elements are on one side."""


class _Block(NamedTuple):
    identity: int
    """It is the same for blocks that are always in the same place."""
    ragged: list[int]


Edges = frozenset[Edge]


def ragged_axes(spec: Any) -> list[int]:
    """Among the axes that the kernel sees."""
    sides = zip(spec.block_shape, spec.array_aval.shape, strict=True)
    kept = [(side, extent) for side, extent in sides if hasattr(side, "block_size")]
    return [
        axis
        for axis, (side, extent) in enumerate(kept)
        if type(side).__name__ == "Element" or (side.block_size and extent % side.block_size)
    ]


def is_read_back(jaxpr: Jaxpr, refs: Sequence[Any], specs: Sequence[Any]) -> bool:
    """Whether what is written to these references' padding may reach anything but that padding.

    In the usual `y_ref[...] += x` it can't, so that needs no buffer.
    """
    blocks = {
        ref: _Block(0 if footprints.are_alike(spec, specs[0]) else i, ragged_axes(spec))
        for i, (ref, spec) in enumerate(zip(refs, specs, strict=True))
    }
    return not nesting.written(*jaxpr.eqns).isdisjoint(refs) and _spreads(jaxpr, blocks, {})


def _spreads(jaxpr: Jaxpr, blocks: dict[Any, _Block], loaded: dict[Any, Edges]) -> bool:
    """`loaded` gains each value that is made from a load."""
    call = object()  # A jaxpr that is called twice has the same variables with other values.
    for equation in jaxpr.eqns:
        operands = [atom for atom in equation.invars if type(atom) is not Literal]
        sources = [atom for atom in operands if atom in loaded]
        takes_block = any(atom in blocks for atom in operands)
        if not sources and not takes_block:
            continue
        if bodies := nesting.bodies(equation):
            if any(_spreads_within(equation, body, blocks, loaded) for body in bodies):
                return True
        elif (leaves := nesting.indexing(equation)) is not None and equation.invars[0] in blocks:
            keys = [int(it.val) if _is_number(it) else (call, id(it)) for it in leaves]
            edges = _edges_of(equation, blocks[equation.invars[0]], keys)
            if any(it is source for it in leaves for source in sources):
                return True
            if any(not loaded[source] <= edges for source in sources):
                return True
            loaded.update(dict.fromkeys(equation.outvars, edges))
        elif takes_block:
            if sources or equation.primitive.name not in _NEVER_LOAD_PADDING:
                return True
        else:
            moved = set()
            for position, atom in enumerate(equation.invars):
                if type(atom) is Literal or atom not in loaded:
                    continue
                kept = _kept_axes(equation, position)
                if kept is None or any(it.axis not in (None, *kept) for it in loaded[atom]):
                    return True
                moved |= {Edge(it, None if at is None else kept[at]) for it, at in loaded[atom]}
            loaded[equation.outvars[0]] = frozenset(moved)
    return False


def _spreads_within(
    equation: Equation, body: nesting.Body, blocks: dict[Any, _Block], loaded: dict[Any, Edges]
) -> bool:
    is_call = equation.primitive.name in nesting.CALLS
    if not is_call and any(type(it) is not Literal and it in loaded for it in equation.invars):
        return True
    inner = {it: loaded[outer] for outer in loaded for it in body.variables_for(outer)}
    own = {it: blocks[outer] for outer in blocks for it in body.variables_for(outer)}
    if _spreads(body.jaxpr, own, inner):
        return True
    results = {
        position: inner[atom]
        for position, atom in enumerate(body.jaxpr.outvars)
        if type(atom) is not Literal and atom in inner
    }
    if is_call:
        loaded.update({equation.outvars[position]: it for position, it in results.items()})
    return bool(results) and not is_call


def _is_number(atom: Any) -> bool:
    return type(atom) is Literal and not atom.aval.shape


def _edges_of(access: Equation, block: _Block, keys: list[Any]) -> Edges:
    """Those of a load or a store, with a key in place of each leaf of its transforms."""
    transforms, shape = access.params["tree"].unflatten(keys), access.invars[0].aval.shape
    if len(transforms) > 1 or not all(map(spans.is_box, transforms)):
        # The edges may cross any of its axes.
        value = access.outvars[0] if access.outvars else access.invars[1]
        source = (block.identity, access.params["tree"], *keys)
        return frozenset(Edge((source, it), it) for it in (None, *range(len(value.aval.shape))))
    indices = transforms[0].indices if transforms else [Slice(0, size) for size in shape]
    edges = set()
    for axis in block.ragged:
        index = indices[axis]
        if isinstance(index, Slice):
            own = sum(isinstance(it, Slice) for it in indices[:axis])
            edges.add(Edge((block.identity, axis, index.start, index.size, index.stride), own))
        else:
            edges.add(Edge((block.identity, axis, index), None))
    return frozenset(edges)


def _kept_axes(equation: Equation, position: int) -> dict[int, int] | None:
    """The axes of an operand along which no element moves or meets another, and the result's for each.

    It is None for a primitive that isn't known to do no more than compute one result.
    """
    name, params = equation.primitive.name, equation.params
    if len(equation.outvars) != 1:
        return None
    old, new = equation.invars[position].aval.shape, equation.outvars[0].aval.shape
    axes = range(len(old))
    pairs: Any
    match name:
        case _ if name in arithmetic.ELEMENTWISE or name in ("slice", "stop_gradient", "copy"):
            pairs = zip(axes, axes, strict=True)
        case _ if name.startswith("reduce_") and "axes" in params or name in ("argmax", "argmin"):
            pairs = zip((it for it in axes if it not in params["axes"]), axes, strict=False)
        case "cumsum" | "cumprod" | "cummax" | "cummin":
            pairs = ((it, it) for it in axes if it != params["axis"])
        case "rev":
            pairs = ((it, it) for it in axes if it not in params["dimensions"])
        case "broadcast_in_dim":
            pairs = enumerate(params["broadcast_dimensions"])
        case "transpose":
            pairs = zip(params["permutation"], axes, strict=True)
        case "squeeze" | "expand_dims" | "reshape" if name != "reshape" or not params["dimensions"]:
            every = ((it, to) for it in axes for to in range(len(new)))
            pairs = ((it, to) for it, to in every if math.prod(old[:it]) == math.prod(new[:to]))
        case "dot_general":
            summed, batch = (it[position] for it in params["dimension_numbers"])
            free = [it for it in axes if it not in (*summed, *batch)]
            first = len(new) - len(free) if position else len(batch)
            pairs = [(it, to) for to, it in (*enumerate(batch), *enumerate(free, first))]
        case _:
            return None
    return {it: to for it, to in pairs if old[it] == new[to]}
