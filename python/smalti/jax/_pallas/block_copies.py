"""Which blocks of a `pallas_call` can't be views of their arrays, on a GPU.

In Pallas a block is a copy. A view does as well, unless the kernel writes to an input, or reads one
that an output aliases. What it then sees depends on what the kernel was written for:

- On a TPU an input never sees the output, and what is written to it lasts until its block moves.
- In the interpreter, which defines a call with no compiler parameters, each step starts from what
  the last one left. Of an aliased pair, the input's writes are kept if it has any.
"""

import math
from dataclasses import dataclass, field
from typing import Any

from .. import _internals
from .._internals import Equation, Jaxpr


@dataclass
class Copies:
    """Positions among the call's blocks: those of its inputs, and then of its outputs."""

    whole: set[int] = field(default_factory=set)
    """They are of a copy of the array, which XLA makes before the call."""
    at_each_step: set[int] = field(default_factory=set)
    on_moving: set[int] = field(default_factory=set)
    """These two are copied into a buffer."""
    views: set[int] = field(default_factory=set)
    """They must be views otherwise, even if their specs ask for shared memory."""
    is_sequential: bool = False
    """Whether a step may see what an earlier one wrote, so that they must run in order."""


def needed(params: dict[str, Any]) -> Copies:
    copies, mapping, jaxpr = Copies(), params["grid_mapping"], params["jaxpr"]
    is_for_tpu = isinstance(params["compiler_params"], _internals.TpuParams)
    if params["compiler_params"] is not None and not is_for_tpu:
        return copies
    specs, variables = mapping.block_mappings, jaxpr.invars[mapping.slice_block_ops]
    written = _internals.written_inputs(jaxpr)
    aliases = {
        input - mapping.num_index_operands: mapping.num_inputs + output
        for input, output in params["input_output_aliases"]
    }
    for input, spec in enumerate(specs[: mapping.num_inputs]):
        if is_for_tpu and stays_in_hbm(spec):
            continue
        is_written, output = variables[input] in written, aliases.get(input)
        is_private = _is_private(spec, mapping.grid)
        if is_for_tpu or output is None:
            # A view has no room for what is written to a ragged block's padding.
            if is_written and is_private and _is_ragged(spec):
                copies.at_each_step.add(input)
            elif is_written and not is_private and is_for_tpu:
                copies.on_moving.add(input)
            elif is_written and not is_private:
                copies.views.add(input)
                copies.is_sequential = True
        if output is None:
            continue
        copied, kept = (output, input) if is_written and not is_for_tpu else (input, output)
        is_private &= are_alike(spec, specs[output])
        if not is_for_tpu and (is_written or not is_private):
            copies.views |= {input, output}
        is_late = variables[copied] in written or _is_read_late(
            jaxpr, variables[copied], variables[kept]
        )
        is_used = variables[copied] in _internals.used_variables(jaxpr)
        if is_used and (is_late if is_private else is_for_tpu):
            copies.whole.add(copied)
        elif is_late and not is_private:
            copies.at_each_step.add(copied)
            copies.is_sequential = True
    return copies


def stays_in_hbm(spec: Any) -> bool:
    return _internals.space_name(spec.block_aval.memory_space) in ("any", "hbm")


def are_alike(first: Any, second: Any) -> bool:
    """Whether two block specs are plainly the same."""
    maps = str(first.index_map_jaxpr), str(second.index_map_jaxpr)
    return bool(first.block_shape == second.block_shape) and maps[0] == maps[1]


def _is_private(spec: Any, grid: tuple[int, ...]) -> bool:
    """Whether it is plain that no two steps have an element in common."""
    index_map = spec.index_map_jaxpr
    positions = [
        position
        for position, dimension in zip(index_map.outvars, spec.block_shape, strict=True)
        if type(dimension).__name__ != "Element"
    ]
    axes = zip(index_map.invars, grid, strict=False)
    return math.prod(grid) == 1 or all(
        size == 1 or any(index is position for position in positions) for index, size in axes
    )


def _is_ragged(spec: Any) -> bool:
    sides = zip(spec.block_shape, spec.array_aval.shape, strict=True)
    return any(
        type(side).__name__ == "Element" or extent % getattr(side, "block_size", 1)
        for side, extent in sides
    )


def _is_read_late(jaxpr: Jaxpr, read: Any, other: Any) -> bool:
    """Whether a use of one reference may come after a write to the other."""
    is_written = False
    for equation in jaxpr.eqns:
        writes = other in _internals.written_inputs(equation)
        if any(operand is read for operand in equation.invars) and (
            is_written or (writes and _is_late_within(equation, read, other))
        ):
            return True
        is_written |= writes
    return False


def _is_late_within(equation: Equation, read: Any, other: Any) -> bool:
    """For an equation that uses both. Any but these may run its body more than once."""
    match equation.primitive.name:
        case "cond":
            bodies, operands = equation.params["branches"], equation.invars[1:]
        case "jit" | "run_scoped":
            bodies, operands = [equation.params["jaxpr"]], equation.invars
        case _:
            return True
    for body in bodies:
        variables = [*body.constvars, *body.invars]
        inner = {id(operand): it for operand, it in zip(operands, variables, strict=False)}
        if _is_read_late(body, inner[id(read)], inner[id(other)]):
            return True
    return False
