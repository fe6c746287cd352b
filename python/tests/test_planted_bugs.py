"""One bug in a random Pallas kernel is reported by every front, and its valid twin by none.

Each bug sleeps or bites by the value of the input `at`, so the twins are one kernel.
"""

import inspect
import json
import os
import random
import subprocess
import sys
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

import smalti
import smalti.jax

ROWS = 8


def leaves_scratch(at, x, o, scratch):
    scratch[...] = x[...]
    scratch[at] = x[0]  # here
    o[...] = scratch[...]


def leaves_its_block(at, x, o, scratch):
    o[...] = x[...] + x[pl.ds(at, 1)]  # here


def stores_outside(at, x, o, scratch):
    o[...] = x[...]
    o[pl.ds(at, 1)] = x[:1]  # here


def breaks_a_promise(at, x, o, scratch):
    o[...] = x[...] + pl.multiple_of(at, 4)  # here


def divides_by_zero(at, x, o, scratch):
    o[...] = jax.lax.div(x[...], at)  # here


def adds_to_scratch(at, x, o, scratch):
    pl.when(at == 0)(lambda: scratch.set(x[...]))
    o[...] = x[...] + scratch[...]  # here


def adds_to_its_output(at, x, o, scratch):
    pl.when(at == 0)(lambda: o.set(x[...]))
    o[...] += x[...]  # here


def branches_on_scratch(at, x, o, scratch):
    pl.when(at == 0)(lambda: scratch.set(x[...]))
    o[...] = x[...]
    is_positive = scratch[:1].max() > 0  # here
    pl.when(is_positive)(lambda: o.set(-x[...]))


def sums_its_padding(at, x, o, scratch):
    is_kept = jax.lax.broadcasted_iota(jnp.int32, x.shape, 0) < at
    o[...] = x[...] + jnp.where(is_kept, x[...], 0).sum(0, keepdims=True)


def passes_scratch_on(at, x, o, scratch):
    pl.when(at == 0)(lambda: scratch.set(x[...]))
    o[...] = scratch[...].astype(jnp.uint32).astype(jnp.int32)  # here


def skips_its_output(at, x, o, scratch):
    pl.when(at == 0)(lambda: o.set(x[...]))


def has_a_wild_block(at, x, o, scratch):
    o[...] = x[...]


# The values of `at` that are harmless and those that aren't, and what is reported.
BUGS = {
    leaves_scratch: ([0, ROWS - 1], [-1, ROWS], "out-of-bounds"),
    leaves_its_block: ([0], [-1, ROWS], "out-of-bounds"),
    stores_outside: ([0, ROWS - 1], [-1, ROWS], "out-of-bounds"),
    breaks_a_promise: ([0, -4, 8], [3, -2], "out-of-bounds"),
    divides_by_zero: ([1, -3], [0], "fault"),
    adds_to_scratch: ([0], [1], "uninitialized"),
    adds_to_its_output: ([0], [1], "uninitialized"),
    branches_on_scratch: ([0], [1], "uninitialized"),
    sums_its_padding: ([1, 3], [4, ROWS], "uninitialized"),
    passes_scratch_on: ([0], [1], "warning"),
    skips_its_output: ([0], [1], "warning"),
    has_a_wild_block: ([0], [1, -1], "out-of-bounds"),
}


def build(bug, choose):
    """A function of `at` and `x`, whose last block has 3 rows, and an `x` for it."""
    blocks, columns = choose.randint(2, 4), 128 * choose.randint(1, 2)
    x = np.random.default_rng(choose.getrandbits(32)).integers(
        -99, 99, (ROWS * (blocks - 1) + 3, columns), np.int32
    )
    block = moved = pl.BlockSpec((ROWS, columns), lambda i, at: (i, 0))
    if bug is has_a_wild_block:
        moved = pl.BlockSpec((ROWS, columns), lambda i, at: (i + at[0], 0))
    call = pl.pallas_call(
        lambda at, *refs: bug(at[0], *refs),
        jax.ShapeDtypeStruct(x.shape, x.dtype),
        grid_spec=pltpu.PrefetchScalarGridSpec(
            1,
            grid=(blocks,),
            in_specs=[moved],
            out_specs=block,
            scratch_shapes=[pltpu.VMEM((ROWS, columns), x.dtype)],
        ),
        compiler_params=pltpu.CompilerParams(dimension_semantics=["parallel"]),
    )
    return call, x


def outcome(run):
    """The kind of what a run in this process reports, and the report."""
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("always", smalti.KernelWarning)
        try:
            jax.block_until_ready(run())
        except (smalti.Fault, jax.errors.JaxRuntimeError, ValueError) as raised:
            fault = smalti.Error.find(raised)
            return fault.kind, fault.report
    reports = [it.message.report for it in seen if it.category is smalti.KernelWarning]
    return ("warning", reports[0]) if reports else (None, "")


def by_the_command(compiled, inputs, device, folder):
    (folder / "k.smalti").write_text(compiled.ir)
    line = ["run", "k.smalti", "--json", "--target", compiled.target, "--device", device]
    for param, array in zip(compiled.kernel.inputs, inputs, strict=True):
        np.save(folder / f"{param.name}.npy", array)
        line += ["--in", f"{param.name}={param.name}.npy"]
    # The simulator must find it without the reference's help.
    line += ["--no-reference"]
    ran = subprocess.run(
        [sys.executable, "-m", "smalti", *line], cwd=folder, capture_output=True, check=False
    )
    found = json.loads(ran.stdout)["diagnostics"]
    assert ran.returncode == any(it["severity"] == "error" for it in found)
    kinds = ["warning" if it["severity"] == "warning" else it["kind"] for it in found]
    return next(iter(kinds), None)


@pytest.mark.parametrize("seed", range(int(os.environ.get("SMALTI_PLANTED_BUGS", len(BUGS)))))
def test_every_front_reports_it(seed, tmp_path):
    choose = random.Random(seed)
    bug = list(BUGS)[seed % len(BUGS)]
    harmless, harmful, kind = BUGS[bug]
    call, x = build(bug, choose)
    lines, first = inspect.getsourcelines(bug)
    marked = [first + i for i, line in enumerate(lines) if line.rstrip().endswith("# here")]

    for values, wanted in (harmless, None), (harmful, kind):
        inputs = np.array([choose.choice(values)], np.int32), x
        for target in choose.choice(smalti.TARGETS), choose.choice(smalti.TPU_TARGETS):
            (compiled,) = smalti.jax.compile(call, *inputs, target=target)
            with smalti.jax.use(target):
                fronts = {
                    "Pallas": outcome(lambda: call(*inputs)),  # noqa: B023
                    "NumPy": outcome(lambda: compiled.run(*inputs)),  # noqa: B023
                    "JAX": outcome(lambda: smalti.jax.call(compiled.kernel, *inputs)),  # noqa: B023
                }
            for front, (found, report) in fronts.items():
                assert found == wanted, f"{front} on {target}:\n{report}"
                for line in marked if wanted else ():
                    assert f"{line} |" in report and "test_planted_bugs.py" in report
            for device in ["eval"] if target in smalti.TPU_TARGETS else ["sim", "eval"]:
                assert by_the_command(compiled, inputs, device, tmp_path) == wanted, device
