"""`pallas_call` on a TPU: each block of an array is a window, and sequential axes are steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from smalti import _dtypes

from .. import _internals
from . import allocation, block_specs, footprints, mapped_blocks, memory
from .block_specs import Block
from .grid import SteppedGrid
from .translator import Translator
from .values import Ref, Unsupported, Value, bits, is_float

_STAYS_IN_HBM = ("any", "hbm", "semaphore_mem")
_COPIED_IN = ("None", "default", "vmem", "smem")


def translate(t: Translator, params: dict[str, Any], inputs: list[Ref], outputs: list[Ref]) -> None:
    mapping, jaxpr = params["grid_mapping"], params["jaxpr"]
    axes = block_specs.axes_of(params, default="arbitrary")
    sizes = {axis.name: axis.size for axis in axes}
    # A parallel axis after a sequential one stays inside it, which keeps Pallas's order.
    parallel = next((i for i, axis in enumerate(axes) if not axis.is_parallel), len(axes))
    t.core_axes = [axis.name for axis in axes[:parallel] if axis.size > 1 or parallel == 1]
    if (t.reaches_devices or t.passes_semaphores) and not t.reaches_cores:
        # The blocks of such a kernel are cores, which run at once. One core takes these in turn.
        parallel = 0
    given = {
        it.name: block_specs.size_parameter(t, it.operand) for it in axes if it.operand is not None
    }
    t.grid = grid = SteppedGrid(t, sizes, parallel, given)
    t.program = block_specs.program(mapping, axes, grid.indices, grid.run_time_sizes)

    prefetched, inputs = inputs[: mapping.num_index_operands], inputs[mapping.num_index_operands :]
    variables = jaxpr.invars[mapping.slice_block_ops]
    used, written = _internals.used_variables(jaxpr), _internals.written_inputs(jaxpr)
    prefetched = [
        ref if variable in written else _widened(t, ref)
        for ref, variable in zip(prefetched, jaxpr.invars, strict=False)
    ]
    arrays = zip([*inputs, *outputs], mapping.block_mappings, strict=True)
    blocks = [Block(t, ref, spec, prefetched) for ref, spec in arrays]
    if mapping.vmapped_dims:
        blocks = _under_vmap(t, blocks, mapping.vmapped_dims)
    operands = [
        _Operand(t, grid, block, is_used=variable in used)
        for block, variable in zip(blocks, variables, strict=True)
    ]
    incoming, outgoing = operands[: len(inputs)], operands[len(inputs) :]
    refs = [
        operand.as_input(outgoing, is_written=variable in written)
        for operand, variable in zip(incoming, variables, strict=False)
    ]
    refs += [operand.as_output() for operand in outgoing]
    scratch = allocation.scratch(t, mapping.scratch_avals, list(sizes))
    leading = [axis._replace(is_parallel=i < grid.parallel) for i, axis in enumerate(axes)]
    scalars = block_specs.own_scalars(t, params, prefetched, leading, grid.is_first_step())
    t.evaluate(jaxpr, [*scalars, *refs, *scratch], is_last=False)
    for operand in outgoing:
        operand.write_back()


def _under_vmap(t: Translator, blocks: list[Block], mapped: Sequence[int]) -> list[Block]:
    in_hbm = [it.array for it in blocks if not has_window(it.spec.block_aval.memory_space)]
    windowed = [it for it in blocks if all(it.array is not array for array in in_hbm)]
    replaced = mapped_blocks.rearranged(t, windowed, mapped)
    return [replaced.get(block, block) for block in blocks]


def whole(t: Translator, array: Ref, space: object) -> Ref:
    """An operand of a kernel that has no block specs, in the memory that its type names."""
    return _window(t, array) if has_window(space) and array.space == "global" else array


def _widened(t: Translator, scalars: Ref) -> Ref:
    """Scalar memory holds only words, so XLA converts a narrower input before the call."""
    parameter = scalars.parameter
    if bits(scalars.dtype) >= 32 or parameter is None or parameter.access != "in":
        return scalars
    parameter.dtype = "f32" if is_float(scalars.dtype) else "i32"
    t.ir.redeclare(parameter, parameter.dtype, parameter.shape)
    narrow, dtype = parameter.source, _dtypes.BY_NAME[parameter.dtype]
    assert narrow
    parameter.source = lambda operands: narrow(operands).astype(dtype)
    return replace(scalars, held=parameter.dtype)


def has_window(space: object) -> bool:
    name = _internals.space_name(space)
    if name not in _STAYS_IN_HBM + _COPIED_IN:
        raise Unsupported(f"an operand in {name} memory on a TPU", "use VMEM, SMEM, HBM or ANY")
    return name in _COPIED_IN


def _window(t: Translator, part: Ref) -> Ref:
    word = f"{part.parameter.name}_window" if part.parameter else ""
    return replace(part, handle=t.named(t.ir.window(part), word), space="shared")


class _Operand:
    def __init__(self, t: Translator, grid: SteppedGrid, block: Block, *, is_used: bool) -> None:
        self._t, self._grid, self._block = t, grid, block
        self._has_window = has_window(block.spec.block_aval.memory_space) and is_used
        self._has_window &= block.array.space == "global"
        self._ref: Ref | None = None
        revisit = getattr(block.spec.pipeline_mode, "revisit", None)
        self._may_return = self._has_window and getattr(revisit, "name", None) == "ANY"
        self._copied: tuple[Ref, Ref] | None = None
        """The buffer and the block of an output that has DMAs in place of a window."""

    def ref(self) -> Ref:
        """The window, or the view of an array that stays in HBM."""
        if self._ref is None:
            positions = self._block.positions(self._grid.indices)
            part = self._block.part(positions)
            with self._t.at(self._block.place):
                self._ref = _window(self._t, part) if self._has_window else part
            if self._has_window:
                # A start that has wrapped round looks like any other.
                self._block.promise_inside(positions)
        return self._ref

    def as_output(self) -> Ref:
        """A window can't return to a block, so an output that may is fetched and sent by DMA."""
        if not self._may_return:
            return self.ref()
        t, block = self._t, self._block
        sides = zip(block.array.shape, block.spec.block_shape, strict=True)
        if any(size % getattr(side, "block_size", 1) for size, side in sides):
            raise Unsupported("`RevisitMode.ANY` with a ragged block", "pad the array")
        positions = block.positions(self._grid.indices)
        block.promise_inside(positions)
        part = block.part(positions)
        buffer = allocation.shared_like(t, part)
        with t.when(self._has_moved()):
            self._copy(part, buffer)
        self._copied = buffer, part
        t.fall_back(
            block.place,
            f"`RevisitMode.ANY` makes each step wait for DMAs of {block.array.parameter}",
            "order the grid so that a block's steps are consecutive, and leave the mode out",
        )
        return buffer

    def write_back(self) -> None:
        if self._copied:
            self._copy(*self._copied)

    def _copy(self, source: Ref, target: Ref) -> None:
        with self._t.at(self._block.place):
            done = self._t.ir.dma_semaphores(())
            self._t.ir.dma(source, target, done, [])
            self._t.ir.wait_dma(source, target, done, [])

    def as_input(self, outputs: list["_Operand"], *, is_written: bool) -> Ref:
        """An input has a buffer of its own, even if an output shares its array."""
        if not self._has_window:
            return self.ref()
        array = self._block.array
        alias = next((output for output in outputs if output._block.array is array), None)
        if (
            alias
            and alias._has_window
            and not alias._may_return
            and footprints.are_alike(alias._block.spec, self._block.spec)
        ):
            return self._copy_of(alias.ref())
        if alias:
            self._block.array = block_specs.own_array(self._t, array)
        return self._copy_of(self.ref()) if is_written else self.ref()

    def _copy_of(self, window: Ref) -> Ref:
        """A buffer that is filled from the window whenever that moves."""
        t = self._t
        buffer = allocation.shared_like(t, window)
        with t.when(self._has_moved()):
            memory.store(t, buffer, memory.load(t, window))
        return buffer

    def _has_moved(self) -> Value | None:
        t, grid = self._t, self._grid
        moved = grid.is_first_step()
        if moved is None:
            return None
        here, before = (self._block.positions(at) for at in (grid.indices, grid.step_before()))
        for pair in zip(here, before, strict=True):
            moved = t.apply("or", moved, t.apply("ne", *pair))
        return moved
