"""Pallas kernels across TPU devices, evaluated on eight of JAX's CPU devices.

JAX counts its devices once, so the tests run in one process of their own.
"""

import functools
import multiprocessing
import os
import re
from concurrent.futures import ProcessPoolExecutor
from functools import partial
from pathlib import Path

import jax
import numpy as np
import pallas_mesh_kernels as kernels
import pytest
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from numpy.testing import assert_array_equal
from pallas_mesh_kernels import DMA, REGULAR, like, neighbour, on_devices, rows

import smalti
import smalti.jax


@pytest.fixture(scope="module", autouse=True)
def _process():
    global _pool
    context = multiprocessing.get_context("spawn")
    setting = "jax_num_cpu_devices", 8
    with ProcessPoolExecutor(1, context, _configure, setting) as _pool:
        yield


def _configure(name, value):
    jax.config.update(name, value)


def _run_test(name, arguments):
    try:
        with smalti.jax.use("tpu_v5p"):
            globals()[name].__wrapped__(**arguments)
    except pytest.fail.Exception as failure:
        raise AssertionError(str(failure)) from None


def on_eight_devices(test):
    @functools.wraps(test)
    def submit(**arguments):
        _pool.submit(_run_test, test.__name__, arguments).result()

    return submit


def fault_of(function, x):
    with pytest.raises(jax.errors.JaxRuntimeError) as raised:
        function(x).block_until_ready()
    return smalti.Error.find(raised.value)


def line_of(comment):
    lines = Path(kernels.__file__).read_text().splitlines()
    return next(line.strip() for line in lines if line.endswith(f"# {comment}"))


def summed(x, devices):
    return np.tile(np.array(x).reshape(devices, -1, 128).sum(0), (devices, 1))


@pytest.mark.parametrize("devices", [2, 4, 8])
@on_eight_devices
def test_the_shipped_all_gather(devices):
    from jax.experimental.pallas.ops.tpu.all_gather import all_gather

    x, mesh = rows(devices, 16), jax.sharding.Mesh(jax.devices()[:devices], "x")
    for shard in all_gather(x, mesh=mesh, axis_name="x").addressable_shards:
        assert_array_equal(shard.data, x)


@pytest.mark.parametrize("checks", [True, False])
@on_eight_devices
def test_a_ring_with_a_handshake(checks):
    with smalti.jax.use(checks=checks):
        assert_array_equal(on_devices(kernels.ring_sum, (8,))(rows(8)), summed(rows(8), 8))


@pytest.mark.parametrize(
    ("without", "code"),
    [
        ("signal left", "E0501"),
        ("signal right", "E0501"),
        ("barrier", "E0522"),
        ("wait free", "E0521"),
        ("signal free", "E0501"),
        ("wait send", "E0521"),
        ("wait recv", "E0521"),
    ],
)
@on_eight_devices
def test_each_wait_and_signal_of_the_ring_is_needed(without, code):
    fault = fault_of(on_devices(partial(kernels.ring_sum, without=without), (4,)), rows(4))
    assert fault.code == code
    assert len(set(re.findall(r"device \d", fault.report))) >= 2
    if without == "wait recv":
        assert line_of("send") in fault.report and line_of("add") in fault.report


@on_eight_devices
def test_an_axis_that_a_device_id_leaves_out_is_the_senders_own():
    wanted = np.roll(np.array(rows(8)).reshape(2, 4, -1), 1, 1).reshape(-1, 128)
    assert_array_equal(on_devices(kernels.shift, (2, 4))(rows(8)), wanted)


@on_eight_devices
def test_dmas_that_share_a_semaphore_and_are_all_waited_for():
    wanted = np.array(rows(8)).reshape(8, 8, 128).swapaxes(0, 1).reshape(-1, 128)
    assert_array_equal(on_devices(kernels.all_to_all, (8,))(rows(8)), wanted)


@pytest.mark.parametrize("checks", [True, False])
@on_eight_devices
def test_nothing_is_filled_that_a_peer_may_have_written(checks):
    x = np.array(rows(4)).reshape(4, 8, 128)
    wanted = np.concatenate([x[me - 1, me + 1 : me + 3] for me in range(4)])
    with smalti.jax.use(checks=checks):
        assert_array_equal(on_devices(kernels.unaligned_inbox, (4,))(rows(4)), wanted)


@on_eight_devices
def test_without_the_barrier_at_entry_a_peer_may_not_be_there():
    fault = fault_of(on_devices(partial(kernels.shift, skip_device_barrier=True), (2,)), rows(2))
    assert fault.code == "E0522" and line_of("shift") in fault.report


@on_eight_devices
def test_two_cores_of_one_device_and_of_several():
    x = np.array(rows(4, 16)).reshape(4, 2, 8, 128)
    assert_array_equal(kernels.swap_halves(x[0].reshape(16, 128)), x[0, ::-1].reshape(16, 128))
    across = on_devices(partial(kernels.swap_halves, across_devices=True), (4,))
    assert_array_equal(across(rows(4, 16)), np.roll(x[:, ::-1], 1, 0).reshape(-1, 128))
    fault = fault_of(partial(kernels.swap_halves, waits=False), rows(2))
    assert fault.code == "E0521" and "core 0" in fault.report and "core 1" in fault.report
    with smalti.jax.use("tpu_v6e"), pytest.raises(smalti.Refusal, match="needs 2 cores"):
        kernels.swap_halves(rows(2))


@on_eight_devices
def test_calls_of_one_kernel_are_told_apart():
    """Nothing orders the first four, and the arrays are large enough for XLA to run them at once."""
    shift = jax.jit(kernels.shift)

    def program(x):
        total = sum(shift(x + n) * (n + 1) for n in range(4))
        return lax.fori_loop(0, 3, lambda _, x: shift(lax.psum(x, "x") * 0 + x), total)

    x = rows(8, 32)
    wanted = np.roll(10 * np.array(x) + 20, 4 * 32, 0)
    assert_array_equal(on_devices(program, (8,))(x), wanted)


@on_eight_devices
def test_a_fault_on_one_device_ends_all_and_leaves_the_process_usable():
    def body(x_ref, y_ref):
        y_ref[...] = x_ref[pl.ds(8 * (lax.axis_index("x") // 7), 8)]

    def program(x):
        return kernels.shift(pl.pallas_call(body, like(x))(x))

    fault = fault_of(on_devices(program, (8,)), rows(8))
    assert fault.kind == "out-of-bounds"
    assert_array_equal(on_devices(kernels.shift, (8,))(rows(8)), np.roll(rows(8), 8, 0))


@on_eight_devices
def test_a_device_that_never_comes_is_named():
    def program(x):
        return lax.cond(lax.axis_index("x") == 2, lambda x: x, kernels.shift, x)

    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(os.environ, "SMALTI_DEVICE_TIMEOUT", "0.1")
        fault = fault_of(on_devices(program, (4,)), rows(4))
    assert fault.code == "E0524" and re.search(r"devices \[.*2.*\]", fault.report)


@on_eight_devices
def test_a_kernel_in_text_runs_under_shard_map():
    page = (Path(__file__).parents[2] / "docs/devices.md").read_text(encoding="utf-8")
    kernel = smalti.Kernel.parse(re.search(r"```smalti\n(.*?)```", page, re.DOTALL)[1])
    found = on_devices(partial(smalti.jax.call, kernel), (4,))(rows(4))
    assert_array_equal(np.array(found).reshape(4, -1, 128), [rows(4)] * 4)
    with pytest.raises(smalti.UsageError, match="is for 4 devices"):
        on_devices(partial(smalti.jax.call, kernel), (2,))(rows(2))


def signal(**where):
    return lambda x, y, ready, *_: pl.semaphore_signal(ready, **where)


def send(x_ref, y_ref, ready, sent, received):
    pltpu.async_remote_copy(x_ref, y_ref, sent, received, neighbour(1)).wait()


def send_on_regular_semaphores(x_ref, y_ref, ready, *_):
    pltpu.async_remote_copy(x_ref, y_ref, ready, ready, neighbour(1))


def meet(*_):
    pl.semaphore_wait(pltpu.get_barrier_semaphore(), 0)


MOVING = {"grid": (2,), "out_specs": pl.BlockSpec((8, 128), lambda i: (i, 0))}
UNUSED_ID = {"compiler_params": pltpu.CompilerParams(collective_id=1)}


@pytest.mark.parametrize(
    ("body", "options", "target", "message"),
    [
        (signal(device_id=(0, 1)), {}, "tpu_v5e", "2 indices in a mesh of 1 axes"),
        (signal(device_id=1), UNUSED_ID, "tpu_v5e", "with no barrier semaphore"),
        (meet, {}, "tpu_v5e", "with no `collective_id`"),
        (send, MOVING, "tpu_v5e", "a window that moves"),
        (send_on_regular_semaphores, {}, "tpu_v5e", "can't count on a regular semaphore"),
        (signal(device_id=1), {"scratch_shapes": [REGULAR]}, "sm_90a", "another device on a GPU"),
    ],
)
def test_refusals(body, options, target, message):
    def program(x):
        shape = like(x, 2).update(shape=(16, 128)) if options is MOVING else like(x)
        return pl.pallas_call(body, shape, **{"scratch_shapes": [REGULAR, DMA, DMA]} | options)(x)

    with smalti.jax.use(target), pytest.raises(smalti.Refusal, match=message) as raised:
        on_devices(program, (2,)).trace(rows(2)).lower(lowering_platforms=("cpu",))
    assert Path(__file__).name in raised.value.report
