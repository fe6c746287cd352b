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
from .._internals import Jaxpr


@dataclass
class Copies:
    """Positions among the call's blocks: those of its inputs, and then of its outputs."""

    whole: set[int] = field(default_factory=set)
    """They are of a copy of the array, which XLA makes before the call."""
    at_each_step: set[int] = field(default_factory=set)
    on_moving: set[int] = field(default_factory=set)
    """These two are copied into shared memory."""
    is_sequential: bool = False
    """Whether a step may see what an earlier one wrote, so that they must run in order."""


def needed(params: dict[str, Any]) -> Copies:
    copies, mapping, jaxpr = Copies(), params["grid_mapping"], params["jaxpr"]
    is_for_tpu = isinstance(params["compiler_params"], _internals.TpuParams)
    if params["compiler_params"] is not None and not is_for_tpu:
        return copies
    specs, variables = mapping.block_mappings, jaxpr.invars[mapping.slice_block_ops]
    used, written = _internals.used_variables(jaxpr), _internals.written_inputs(jaxpr)
    aliases = {
        input - mapping.num_index_operands: mapping.num_inputs + output
        for input, output in params["input_output_aliases"]
    }
    for input, variable in enumerate(variables[: mapping.num_inputs]):
        if is_for_tpu and stays_in_hbm(specs[input]):
            continue
        if is_for_tpu and variable in written:
            copies.on_moving.add(input)
        if input not in aliases:
            is_shared = variable in written and not _is_private(specs[input], mapping.grid)
            copies.is_sequential |= is_shared and not is_for_tpu
            continue
        copied, kept = input, aliases[input]
        if variable in written and not is_for_tpu:
            copied, kept = kept, copied
        if variables[copied] not in used:
            continue
        is_private = are_alike(specs[copied], specs[kept]) and _is_private(
            specs[kept], mapping.grid
        )
        is_early = variables[copied] not in written and _is_read_first(
            jaxpr, variables[copied], variables[kept]
        )
        if is_early and (is_private or not is_for_tpu):
            continue
        if is_private or is_for_tpu:
            copies.whole.add(copied)
        else:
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


def _is_read_first(jaxpr: Jaxpr, read: Any, other: Any) -> bool:
    """Whether every use of one reference comes before any write to the other."""
    is_written = False
    for equation in jaxpr.eqns:
        is_written |= other in _internals.written_inputs(equation)
        if is_written and any(operand is read for operand in equation.invars):
            return False
    return True
