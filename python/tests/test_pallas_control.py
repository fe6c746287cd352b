"""Branches, loops, calls, indices and debugging in a Pallas kernel."""

import subprocess
import sys

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from numpy.testing import assert_array_equal
from pallas_checks import assert_same_inside, hopper, random  # noqa: F401
from pallas_kernels import like

X = random((128,), np.int32)


def test_branches():
    def function(x, indices):
        branches = [lambda x: (x + 1, 1), lambda x: (x * 2, 2), lambda x: (jnp.zeros_like(x), 3)]
        return {
            "switch": [lax.switch(index, branches, x) for index in indices],
            "known": [lax.switch(1, branches, x), lax.cond(True, *branches[:2], x)],
            "cond": [lax.cond(index > 0, *branches[:2], x) for index in indices[1:3]],
        }

    assert_same_inside(function, X, np.array([-1, 0, 1, 2, 7], np.int32))


def test_loops():
    def step(i, x):
        return x * 3 + i

    def function(x, low, high):
        def counted(start):
            def advance(carried, _):
                return (carried[0] + 1, step(*carried)), None

            return lax.scan(advance, (start, x), length=4)[0]

        def until(holds, advance):
            return lax.while_loop(lambda c: holds(*c), lambda c: advance(*c), (low, high, x))

        return {
            "fixed": [lax.fori_loop(2, stop, step, x) for stop in (2, 3, 7)],
            "unrolled": lax.fori_loop(0, 5, step, x, unroll=2),
            "run time": [lax.fori_loop(low, high, step, x), lax.fori_loop(high, low, step, x)],
            "nested": lax.fori_loop(0, high, lambda i, x: lax.fori_loop(low, i, step, x), x),
            "counter": [counted(low), counted(jnp.int32(2**31 - 2)), counted(low + (2**31 - 1))],
            "swapped": lax.fori_loop(0, 3, lambda _, c: (c[1], c[0] + c[1]), (x, -x + 1)),
            "while": [
                until(lambda i, n, x: i < n, lambda i, n, x: (i + 1, n, step(i, x))),
                until(lambda i, n, x: i < low - 1, lambda i, n, x: (i + 1, n, step(i, x))),
                until(lambda i, n, x: i < n, lambda i, n, x: (i + 1, n - 1, step(n, x))),
                until(lambda i, n, x: (x > 9).any(), lambda i, n, x: (i + 2, n, x >> 3)),
            ],
        }

    assert_same_inside(function, X, np.int32(-2), np.int32(5))


def test_calls_and_state():
    @jax.custom_vjp
    def custom(x):
        return x + 5

    custom.defvjp(lambda x: (x + 5, None), lambda _, g: (g,))

    def function(x):
        def update(refs):
            refs[0][:64] += refs[1][64:]
            refs[1][3] = 7

        return {
            "calls": [jax.jit(custom)(x), jax.checkpoint(lambda y: y * x)(x)],
            "hints": [lax.stop_gradient(x), lax.optimization_barrier((x, -x)), jnp.copy(x)],
            "state": pl.run_state(update)((x, x * 2)),
        }

    assert_same_inside(function, X)


def test_a_choice_of_platforms_takes_cuda():
    def body(y_ref):
        y_ref[...] = lax.platform_dependent(cpu=lambda: 1, cuda=lambda: 2, default=lambda: 3)

    assert plgpu.kernel(body, out_type=like(X[0]))() == 2


def test_the_indices_of_grids_clusters_and_threads():
    shape, names = (2, 3, 2, 2, 2, 2), "abcdef"

    def body(y_ref):
        y_ref[*map(lax.axis_index, names)] = lax.axis_index(tuple(names)) + lax.axis_size("b")

    expected = np.arange(96, dtype=np.int32).reshape(shape) + 3
    mesh = {"grid": shape[:4], "grid_names": tuple("abcd"), "num_threads": 2, "thread_name": "f"}
    run = plgpu.kernel(body, out_type=like(expected), cluster=(2,), cluster_names=("e",), **mesh)
    assert_array_equal(run(), expected)


@pytest.mark.filterwarnings("ignore:.*core_map is deprecated")
def test_core_map():
    def update(refs):
        x_ref, y_ref = refs

        @pl.core_map(plgpu.Mesh(grid=(2,), grid_names=("half",)))
        def _():
            half = pl.ds(lax.axis_index("half") * 64, 64)
            y_ref[half] += x_ref[half]

    assert_array_equal(jax.jit(pl.run_state(update))((X, X * 2)), [X, X * 3])


def test_pallas_kernel():
    def body(x_ref, y_ref):
        half = pl.ds(lax.axis_index("half") * 64, 64)
        y_ref[half] = -x_ref[half]

    mesh = plgpu.Mesh(grid=(2,), grid_names=("half",))
    assert_array_equal(pl.kernel(body, out_type=like(X), mesh=mesh)(X), -X)


SHARDED = """
import jax, numpy as np, smalti.jax
from jax.experimental.pallas import mosaic_gpu as plgpu

jax.config.update("jax_num_cpu_devices", 4)
smalti.jax.install("sm_90a")

def body(x_ref, y_ref):
    y_ref[...] = x_ref[...] + jax.lax.axis_index("row") * 10 + jax.lax.axis_index("column")

run = jax.shard_map(
    plgpu.kernel(body, out_type=jax.ShapeDtypeStruct((1, 1), np.int32)),
    mesh=jax.sharding.Mesh(np.reshape(jax.devices(), (2, 2)), ("row", "column")),
    in_specs=jax.P("row", "column"),
    out_specs=jax.P("row", "column"),
    check_vma=False,
)
print(jax.jit(run)(np.full((2, 2), 100, np.int32)).tolist())
"""


def test_the_index_of_a_device():
    # A process can't change its number of devices.
    printed = subprocess.check_output([sys.executable, "-c", SHARDED], text=True)
    assert printed == "[[100, 101], [110, 111]]\n"


def test_debug_print(capfd):
    def body(x_ref, y_ref):
        pl.debug_print('"{{a}}" 100% {} and {}', x_ref[1], x_ref[1] * 0.5)
        pl.debug_print("tile {}", x_ref[...])
        y_ref[...] = x_ref[...]

    x = np.array([4, -3], np.int32)
    plgpu.kernel(body, out_type=like(x))(x).block_until_ready()
    first, *rest = capfd.readouterr().out.splitlines()
    assert first == '"{a}" 100% -3 and -1.500000'
    assert sorted(rest) == ["tile [0]: 4", "tile [1]: -3"]


def test_debug_print_spells_a_lone_surrogate(capfd):
    def body(x_ref, y_ref):
        pl.debug_print("\udc80 é {}", x_ref[...])
        y_ref[...] = x_ref[...]

    plgpu.kernel(body, out_type=like(np.int32(0)))(np.int32(4)).block_until_ready()
    assert capfd.readouterr().out == "\\udc80 é 4\n"


def test_debug_check_fails_only_when_enabled_and_false():
    def run(x):
        def body(x_ref, y_ref):
            pl.debug_check(x_ref[...] > 0, "it is positive")
            y_ref[...] = x_ref[...]

        return plgpu.kernel(body, out_type=like(x))(x).block_until_ready()

    assert run(np.int32(-1)) == -1
    with pl.enable_debug_checks(True):
        assert run(np.int32(1)) == 1
        with pytest.raises(jax.errors.JaxRuntimeError, match="it is positive"):
            run(np.int32(-1))
