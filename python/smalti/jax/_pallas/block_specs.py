"""`pallas_call`: a kernel that sees one block of each array at each step of a grid.

Parallel axes are the GPU's grid, and sequential ones a loop in each block. A block is a view of its
array, as in Triton, or with Mosaic's parameters a buffer in shared memory.
"""

import math
from collections.abc import Hashable
from dataclasses import replace
from typing import Any, NamedTuple

from .. import _internals
from . import allocation, memory, views
from .grid import Grid
from .translator import Translator
from .values import Ref, Unsupported, Value, array_type, constant


class Axis(NamedTuple):
    name: Hashable
    size: int
    is_parallel: bool


def axes_of(params: dict[str, Any], *, default: str) -> list[Axis]:
    """`default` is the semantics of an axis that has none stated."""
    mapping = params["grid_mapping"]
    if mapping.num_dynamic_grid_bounds:
        raise Unsupported("a grid whose size is known only at run time", "loop in the kernel")
    stated = getattr(params["compiler_params"], "dimension_semantics", None)
    own = len(mapping.grid) - len(mapping.vmapped_dims)
    if stated is not None and len(stated) not in (own, len(mapping.grid)):
        raise Unsupported(
            f"{len(stated)} `dimension_semantics` for a grid of {own} axes", "give one for each"
        )
    names = _with_mapped(mapping, mapping.grid_names, None)
    semantics = _with_mapped(mapping, stated or [default] * own, "parallel")
    return [
        Axis(
            ("axis", i) if name is None else name, size, getattr(kind, "value", kind) == "parallel"
        )
        for i, (name, size, kind) in enumerate(zip(names, mapping.grid, semantics, strict=True))
    ]


def program(
    mapping: Any, axes: list[Axis], indices: dict[Hashable, Value]
) -> list[tuple[Value, int]]:
    """What `program_id` counts: the axes that `vmap` didn't add."""
    own = (axis for i, axis in enumerate(axes) if i not in mapping.vmapped_dims)
    return [(indices[axis.name], axis.size) for axis in own]


def translate(t: Translator, params: dict[str, Any], inputs: list[Ref], outputs: list[Ref]) -> None:
    mapping = params["grid_mapping"]
    is_for_tpu = isinstance(params["compiler_params"], _internals.TpuParams)
    axes = axes_of(params, default="arbitrary" if is_for_tpu else "parallel")
    names = [axis.name for axis in axes]
    t.grid = Grid(t, {name: size for name, size, is_parallel in axes if is_parallel})
    sequential = {name: size for name, size, is_parallel in axes if not is_parallel}
    steps = math.prod(sequential.values())

    prefetched, inputs = inputs[: mapping.num_index_operands], inputs[mapping.num_index_operands :]
    is_mosaic = hasattr(params["compiler_params"], "lowering_semantics")
    blocks = [
        _BufferedBlock(t, ref, spec, prefetched, is_buffered_by_default=is_mosaic)
        for ref, spec in zip([*inputs, *outputs], mapping.block_mappings, strict=True)
    ]
    incoming = [block for block in blocks[: len(inputs)] if block.buffer]
    outgoing = [block for block in blocks[len(inputs) :] if block.buffer]
    scratch = [allocation.allocate(t, aval, (), names) for aval in mapping.scratch_avals]
    landed = t.name(f"barrier arrivals {len(incoming)}") if incoming else None

    def indices_at(step: Value) -> dict[Hashable, Value]:
        coordinates = t.unravel(step, list(sequential.values()))
        found = {**t.grid.indices, **dict(zip(sequential, coordinates, strict=True))}
        return {name: found[name] for name in names}

    step, place = Value(t.fresh(), "i32"), t.place

    def changes(block: _BufferedBlock, direction: int) -> Value:
        """Whether the step before or after this one has another block, or there is no such step."""
        other = t.apply("min", t.apply("max", t.apply("add", step, direction), 0), steps - 1)
        differs = t.compare("eq", other, step)
        for here, there in zip(starts[block], block.starts(indices_at(other)), strict=True):
            differs = t.apply("or", differs, t.compare("ne", here, there))
        return differs

    with t.region(f"for {step} = 0 to {steps}"):
        indices = indices_at(step)
        t.grid.indices.update(indices)
        t.program = program(mapping, axes, indices)
        starts = {block: block.starts(indices) for block in blocks}
        parts = {block: block.part(starts[block]) for block in blocks}
        for block in outgoing:
            if block.buffer and block.is_aliased:
                with t.when(changes(block, -1)):
                    memory.store(t, block.buffer, memory.load(t, parts[block]))
        for block in incoming:
            t.do(f"copy_async {parts[block]}, {block.buffer}, {landed}")
        if incoming:
            t.do(f"wait {landed}")
        refs = [
            replace(block.buffer or parts[block], declaration=block.declaration) for block in blocks
        ]
        t.evaluate(params["jaxpr"], [*prefetched, *refs, *scratch], is_last=False)

        t.settle()
        t.place = place
        if incoming or outgoing:
            t.do("commit_smem")
        # An output stays in its buffer for as long as the next step has the same block.
        for block in outgoing:
            t.do(f"copy_out {block.buffer}, {parts[block]} if {changes(block, 1)}")
        if outgoing:
            t.do("wait_copy_out 0")


def _with_mapped(mapping: Any, stated: Any, default: Any) -> list[Any]:
    """An entry for each axis of the grid, from a list that may leave out those that `vmap` added."""
    if stated is not None and len(stated) == len(mapping.grid):
        return list(stated)
    entries = iter(stated or ())
    return [
        default if axis in mapping.vmapped_dims else next(entries, default)
        for axis in range(len(mapping.grid))
    ]


class Block:
    """The part of an array that a block spec picks."""

    def __init__(self, t: Translator, array: Ref, spec: Any, prefetched: list[Ref]) -> None:
        self._t, self.array, self.spec, self._prefetched = t, array, spec, prefetched

    def moves_with(self, other: "Block") -> bool:
        """Whether the two specs are plainly the same."""
        shapes = self.spec.block_shape, other.spec.block_shape
        maps = str(self.spec.index_map_jaxpr), str(other.spec.index_map_jaxpr)
        return bool(shapes[0] == shapes[1]) and maps[0] == maps[1]

    def starts(self, indices: dict[Hashable, Value]) -> list[Value]:
        t, starts = self._t, []
        operands = [*indices.values(), *self._prefetched]
        positions = t.evaluate(self.spec.index_map_jaxpr, operands, is_last=False)
        for dimension, position in zip(self.spec.block_shape, positions, strict=True):
            match type(dimension).__name__:
                case "Squeezed":
                    starts.append(t.index(position))
                case "Blocked":
                    starts.append(t.offset(constant(0), t.index(position), dimension.block_size))
                case "Element":
                    starts.append(t.offset(constant(-dimension.padding[0]), t.index(position)))
                case kind:
                    raise Unsupported(f"`{kind}` in a block's shape", "use a fixed size")
        return starts

    def part(self, starts: list[Value]) -> Ref:
        sizes = [getattr(dimension, "block_size", None) for dimension in self.spec.block_shape]
        ranges = [views.Range(start, size) for start, size in zip(starts, sizes, strict=True)]
        return views.sliced(self._t, self.array, ranges)


class _BufferedBlock(Block):
    def __init__(
        self,
        t: Translator,
        array: Ref,
        spec: Any,
        prefetched: list[Ref],
        *,
        is_buffered_by_default: bool,
    ) -> None:
        super().__init__(t, array, spec, prefetched)
        self.buffer: Ref | None = None
        self.is_aliased = array.parameter is not None and array.parameter.access == "inout"
        self.declaration = _internals.block_declaration(spec)
        space = str(self.declaration.aval.memory_space)
        if space == "smem" or (is_buffered_by_default and space not in ("gmem", "any")):
            shape = self.declaration.aval.shape
            name = t.name(f"smem {array_type(array.dtype, shape)}")
            self.buffer = Ref(name, array.dtype, shape, "shared")
