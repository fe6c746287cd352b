"""Kernels in a row, enough of them for XLA to make a CUDA graph, which it does from 5 operations up.

All values are small whole numbers, so results are exact in any order of summing.
"""

import re
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax.experimental import pallas as pl

from ..pool import Answer
from .executable import Executable
from .pallas_problems import matmul
from .references import Array, product
from .serve import Mismatch

# A sum of this many products, each at most 2, is exact in f16.
SIZE, SMALL_SIZE = 1024, 256
# Of calls whose arrays are kept, and then of calls whose arrays are freed.
CALLS, SMALL_CALLS = (20, 8), (2, 1)
ROWS = 4
OUTPUTS = ("the second product", "`inout`", "the first `zeroed`", "the second `zeroed`")

TALLY = """
kernel tally(in x: i32[{size}, {size}], inout total: i32[{size}, {size}], zeroed sums: i32[{size}])
  grid [{blocks}]
{{
  %block = block_index 0
  %start = mul %block, {rows}
  %xs = load %x[%start +: {rows}]
  %before = load %total[%start +: {rows}]
  %after = add %before, %xs
  store %total[%start +: {rows}], %after
  %part = reduce add %xs axes [0]
  atomic add %sums, %part
}}
"""


def function_of(size: int, in_clusters: bool) -> Callable[..., Any]:
    """Each kernel is launched twice, so one module has two sets of addresses in the graph."""
    import smalti.jax

    def triple(x_ref: Any, y_ref: Any) -> None:
        y_ref[...] = 3 * x_ref[...].astype(np.int32) + 1

    multiply = matmul("chain", size, in_clusters).function
    block = pl.BlockSpec((ROWS, size), lambda at: (at, 0))
    widen = pl.pallas_call(
        triple,
        jax.ShapeDtypeStruct((size, size), np.int32),
        grid=(size // ROWS,),
        in_specs=[block],
        out_specs=block,
    )
    tally = smalti.Kernel.parse(TALLY.format(size=size, rows=ROWS, blocks=size // ROWS))

    def chain(a: Any, b: Any, total: Any) -> list[Any]:
        total, first_sums = smalti.jax.call(tally, widen(multiply(a, b)), total)
        second = multiply((total % 5 - 2).astype(np.float16), b)
        total, second_sums = smalti.jax.call(tally, widen(second), total)
        return [second, total, first_sums, second_sums]

    return chain


def inputs_of(size: int, call: int) -> list[Array]:
    a, b, total = np.random.default_rng(call).integers(-1, 2, (3, size, size), np.int32)
    return [a.astype(np.float16), b.astype(np.float16), total]


def reference(a: Array, b: Array, total: Array) -> list[Array]:
    x = 3 * product(a, b).astype(np.int32) + 1
    second = product((total + x) % 5 - 2, b)
    y = 3 * second.astype(np.int32) + 1
    return [second, total + x + y, x.sum(0), y.sum(0)]


def read_dump(folder: Path) -> Answer:
    """XLA lists its thunks, and lists them again if a pass changes them, indenting a buffer's own."""
    lists = sorted(folder.glob("*thunk_sequence*.txt"), key=lambda it: "after" in it.name)
    thunks = re.findall(r"^( *)\d+: (k\w+)", lists[-1].read_text(), re.MULTILINE) if lists else []
    if not thunks:
        return {"command_buffer": None, "summary": "XLA didn't list its thunks"}
    kernels = [bool(indent) for indent, kind in thunks if kind == "kCustomCall"]
    return {
        "command_buffer": any(kernels),
        "thunks": [indent + kind for indent, kind in thunks],
        "summary": f"{sum(kernels)} of {len(kernels)} kernels in a command buffer",
    }


def compile_chain(request: Answer, inputs: list[Any]) -> tuple[Executable, Answer]:
    function = function_of(inputs[0].shape[0], request["in_clusters"])
    options = {} if request["graphs"] else {"xla_gpu_enable_command_buffer": ""}
    with tempfile.TemporaryDirectory() as folder:
        run = Executable(function, inputs, options | {"xla_dump_to": folder})
        return run, read_dump(Path(folder))


def answer(request: Answer) -> Answer:
    """Arrays that are kept force new addresses. Freed ones let a graph be replayed on new values."""
    size, (kept, freed) = (SMALL_SIZE, SMALL_CALLS) if request["small"] else (SIZE, CALLS)
    run, found = compile_chain(request, inputs_of(size, 0))
    alive, addresses = [], set()
    for call in range(kept + freed):
        inputs = inputs_of(size, call)
        arrays = [jax.device_put(it) for it in inputs]
        arrays += run(arrays)
        addresses.add(tuple(it.unsafe_buffer_pointer() for it in arrays))
        for name, output, expected in zip(OUTPUTS, arrays[3:], reference(*inputs), strict=True):
            if wrong := np.count_nonzero(np.asarray(output) != expected):
                how = f"{wrong} of {expected.size} elements of {name} are wrong"
                raise Mismatch(f"call {call + 1}: {how}; {found['summary']}")
        if call < kept:
            alive.append(arrays)
        del arrays, output
    summary = f"{kept + freed} calls at {len(addresses)} sets of addresses; {found['summary']}"
    return found | {"calls": kept + freed, "addresses": len(addresses), "summary": summary}
