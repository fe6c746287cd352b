"""Pallas kernels with a TPU target, on the CPU platform, where the evaluator runs them."""

import functools
import linecache
import subprocess
import sys
from dataclasses import dataclass

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax
from jax.experimental import hijax
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc
from numpy.testing import assert_allclose, assert_array_equal
from pallas_tpu_kernels import DMA, HBM, like, semantics
from pallas_tpu_sizes import CASES

import smalti
import smalti.jax

X = np.arange(16 * 128, dtype=np.float32).reshape(16, 128)


@pytest.fixture(autouse=True)
def v5e():
    with smalti.jax.use(target="tpu_v5e"):
        yield


def assert_holds(name):
    function, arrays, expected, tolerance = CASES[name]()
    found = jax.tree.leaves_with_path(jax.device_get(jax.jit(function)(*arrays)))
    for (path, actual), wanted in zip(found, jax.tree.leaves(expected), strict=True):
        where = jax.tree_util.keystr(path)
        if tolerance:
            assert_allclose(
                actual.astype(wanted.dtype), wanted, tolerance, tolerance, err_msg=where
            )
        else:
            assert_array_equal(actual, wanted, where, strict=True)


@pytest.mark.parametrize("name", CASES)
def test_a_kernel_gives_its_reference(name):
    assert_holds(name)


@pytest.mark.parametrize("target", smalti.TPU_TARGETS[1:])
@pytest.mark.parametrize("name", ["leading_axis_gather", "shipped_matmul"])
def test_the_later_generations(name, target):
    with smalti.jax.use(target):
        assert_holds(name)


@pytest.mark.parametrize("name", ["accumulation_under_four_vmaps", "shipped_matmul"])
def test_a_kernel_without_dmas_runs_on_a_gpu_too(name):
    with smalti.jax.use("sm_80"):
        assert_holds(name)


def test_a_pipeline_that_is_one_primitive():
    jax.config.update("jax_use_emit_pipeline_primitive", True)
    try:
        assert_holds("an_emitted_pipeline")
        assert_holds("a_ragged_pipeline")
        assert_holds("a_pipeline_that_counts_its_run_time_steps")
    finally:
        jax.config.update("jax_use_emit_pipeline_primitive", False)


def test_scratch_of_a_type_that_stands_for_two_arrays():
    @dataclass(frozen=True)
    class Pair(hijax.HiType):
        shape: tuple = X.shape
        dtype: np.dtype = X.dtype

        def lo_ty(self):
            return [jax.core.ShapedArray(self.shape, self.dtype)] * 2

        def lower_val(self, pair):
            return list(pair)

        def raise_val(self, *arrays):
            return arrays

    def body(x_ref, y_ref):
        def scoped(_, staged):
            staged[...] = x_ref[...] + 1
            y_ref[...] = staged[...]

        pl.run_scoped(scoped, pl.MemoryRef(Pair(), pltpu.VMEM), pltpu.VMEM(X.shape, X.dtype))

    assert_array_equal(jax.jit(pl.pallas_call(body, like(X)))(X), X + 1)


def test_kernels_see_the_targets_generation():
    def chip(target):
        with smalti.jax.use(target):
            return f"tpu_{pltpu.get_tpu_info().chip_version}" if pltpu.is_tpu_device() else None

    assert [*map(chip, [*smalti.TPU_TARGETS, "sm_80"])] == [*smalti.TPU_TARGETS, None]


def with_dma(body):
    scratch = [pltpu.VMEM((8, 128), X.dtype), DMA]
    return pl.pallas_call(body, like(X[:8]), in_specs=[HBM], scratch_shapes=scratch)


def reads_before_the_wait(x_ref, y_ref, staged, done):
    copy = pltpu.async_copy(x_ref.at[:8], staged, done)
    y_ref[...] = staged[...]  # here
    copy.wait()


def reads_fresh_scratch(x_ref, y_ref, staged, done):
    y_ref[...] = staged[...] + 1  # here


def copies_past_the_end(x_ref, y_ref, staged, done):
    pltpu.sync_copy(x_ref.at[:8], staged)
    start = pl.multiple_of(staged[0, 2].astype(int) * 8, 8)
    pltpu.async_copy(x_ref.at[pl.ds(start, 8)], y_ref, done).wait()  # here


def waits_twice(x_ref, y_ref, staged, done):
    copy = pltpu.async_copy(x_ref.at[:8], y_ref, done)
    pl.loop(0, 2)(lambda _: copy.wait())  # here


def breaks_a_promise(x_ref, y_ref, staged, done):
    pltpu.sync_copy(x_ref.at[:8], staged)
    x = staged[...]
    y_ref[...] = jnp.take_along_axis(x, x.astype(int), 0, "promise_in_bounds")  # here


def copies_too_many_rows(x_ref, y_ref, staged, done):
    pltpu.sync_copy(x_ref.at[:8], staged)
    rows = pl.ds(0, staged[0, 9].astype(int))
    pltpu.async_copy(x_ref.at[rows], y_ref.at[rows], done).wait()  # here


def copies_between_unlike_slices(x_ref, y_ref, staged, done):
    pltpu.sync_copy(x_ref.at[:8], staged)
    some, more = (pl.ds(0, staged[0, n].astype(int)) for n in (2, 3))
    pltpu.async_copy(x_ref.at[some], y_ref.at[more], done).wait()  # here


def waits_for_too_many_signals(x_ref, y_ref, staged, done):
    def body(signals):
        pl.semaphore_signal(signals)
        pl.semaphore_wait(signals, 2)  # here

    pl.run_scoped(body, pltpu.SemaphoreType.REGULAR)


def marked_line(function):
    line = function.__code__.co_firstlineno
    while "# here" not in linecache.getline(__file__, line):
        line += 1
    return f"test_pallas_tpu.py:{line}"


@pytest.mark.parametrize("waits", [2, 3])
def test_a_semaphore_must_end_at_zero(waits):
    def body(x_ref, y_ref, signals):
        y_ref[...] = x_ref[...]
        pl.semaphore_signal(signals)
        pl.when(pl.program_id(0) == 2)(lambda: pl.semaphore_wait(signals, waits))

    kernel = pl.pallas_call(body, like(X), grid=3, scratch_shapes=[pltpu.SemaphoreType.REGULAR])
    if waits == 3:
        assert_array_equal(kernel(X), X)
    else:
        assert "ends while `%signals` holds 1, and not 0" in str(fault_of(kernel))


def fault_of(kernel):
    with pytest.raises(jax.errors.JaxRuntimeError) as raised:
        kernel(X).block_until_ready()
    return smalti.Error.find(raised.value)


@pytest.mark.parametrize(
    ("body", "kind"),
    [
        (reads_before_the_wait, "race"),
        (reads_fresh_scratch, "uninitialized"),
        (copies_past_the_end, "out-of-bounds"),
        (copies_too_many_rows, "out-of-bounds"),
        (copies_between_unlike_slices, "out-of-bounds"),
        (waits_twice, "deadlock"),
        (waits_for_too_many_signals, "deadlock"),
        (breaks_a_promise, "out-of-bounds"),
    ],
)
def test_a_fault_is_at_its_line(body, kind):
    fault = fault_of(with_dma(body))
    assert fault.kind == kind
    assert marked_line(body) in fault.report
    assert "# here" in fault.report


def test_two_parallel_steps_write_one_block():
    def body(x_ref, y_ref):
        y_ref[...] = x_ref[...]

    def kernel(kind):
        specs = [pl.BlockSpec((8, 128), lambda i: (i, 0))]
        options = {"in_specs": specs, "compiler_params": semantics(kind)}
        return pl.pallas_call(body, like(X[:8]), grid=(2,), **options)

    assert_array_equal(kernel("arbitrary")(X), X[8:])
    assert fault_of(kernel("parallel")).kind == "race"


def test_without_checks_fresh_memory_holds_zeros():
    with smalti.jax.use(checks=False):
        assert (with_dma(reads_fresh_scratch)(X) == 1).all()


def test_fresh_memory_is_poisoned_on_request():
    jax.config.update("jax_pallas_poison_buffers", True)
    try:
        assert np.isnan(with_dma(reads_fresh_scratch)(X)).all()
    finally:
        jax.config.update("jax_pallas_poison_buffers", False)


def test_a_fault_shows_a_notebooks_cell():
    text = "def body(x_ref, y_ref, staged, done):\n    y_ref[...] = staged[...] + 12345\n"
    linecache.cache["<cell>"], names = (len(text), None, text.splitlines(True), "<cell>"), {}
    exec(compile(text, "<cell>", "exec"), names)  # noqa: S102
    assert "staged[...] + 12345" in fault_of(with_dma(names["body"])).report


REFUSED = [
    ("`lax.lgamma`", lambda x, y, staged, done: y.set(lax.lgamma(y[...]))),
    ("another device", lambda x, y, _, s: pltpu.async_remote_copy(x.at[:8], y, s, s, 0).wait()),
    ("a DMA that adds", lambda x, y, staged, done: pltpu.sync_copy(staged, y, add=True)),
    ("a DMA's own", lambda x, y, staged, done: y.set(y[...] + pl.semaphore_read(done))),
    ("lacks TPU", lambda x, y, *_: y.set(lax.platform_dependent(y[...], cpu=lax.neg))),
]


@pytest.mark.parametrize(("what", "body"), REFUSED, ids=[what for what, _ in REFUSED])
def test_a_refusal_says_what_and_where(what, body):
    with pytest.raises(smalti.Refusal, match=what) as raised:
        with_dma(lambda *refs: [body(*refs), None][1])(X)
    assert raised.value.code == "E0901"
    assert f"test_pallas_tpu.py:{body.__code__.co_firstlineno}" in raised.value.report


def fill(y_ref):
    y_ref[...] = jnp.ones_like(y_ref)


def test_kernels_for_other_hardware_are_refused():
    with pytest.raises(smalti.Refusal, match="choose a GPU target"):
        plgpu.kernel(fill, out_type=like(X))()
    with pytest.raises(smalti.Refusal, match="choose a GPU target"):
        pl.pallas_call(fill, like(X), compiler_params=plgpu.CompilerParams())()
    with smalti.jax.use("sm_90a"), pytest.raises(smalti.Refusal, match="choose a TPU target"):
        with_dma(reads_before_the_wait)(X)
    with smalti.jax.use("tpu_v6e"):
        mesh = plsc.ScalarSubcoreMesh(axis_name="c", num_cores=1)
    with pytest.raises(smalti.Refusal, match="for a SparseCore, and tpu_v5e has none"):
        pl.kernel(lambda _: None, like(X), mesh=mesh)()


def test_a_dma_may_be_waited_for_in_a_later_kernel():
    refs = [HBM, HBM, pl.BlockSpec(memory_space=pltpu.SEMAPHORE)]

    def start(*refs):
        pltpu.make_async_copy(*refs).start()

    def copy(x, waits=1):
        y, done = pl.pallas_call(start, [like(x), DMA], in_specs=refs[:1], out_specs=refs[1:])(x)

        def finish(x_ref, y_ref, done, _):
            for _ in range(waits):
                pltpu.make_async_copy(x_ref.at[:8], y_ref.at[:8], done).wait()

        specs = {"in_specs": refs, "out_specs": HBM, "input_output_aliases": {1: 0}}
        return pl.pallas_call(finish, like(x), **specs)(x, y, done)

    x = np.arange(16 * 128, dtype=np.float32).reshape(16, 128)
    assert_array_equal(jax.jit(functools.partial(copy, waits=2))(x), x)
    for waits, code in (1, "E0523"), (3, "E0501"):
        with pytest.raises(jax.errors.JaxRuntimeError, match=code):
            jax.jit(functools.partial(copy, waits=waits))(x).block_until_ready()
    with pytest.raises(smalti.Refusal, match="which XLA would copy"):
        jax.jit(functools.partial(copy, waits=0))(x.ravel())
    kept = [pltpu.VMEM(x.shape, x.dtype), DMA]
    specs = {"in_specs": [HBM], "out_specs": [pl.BlockSpec(memory_space=pltpu.VMEM), refs[2]]}
    with pytest.raises(smalti.Refusal, match="stays in VMEM"):
        pl.pallas_call(start, kept, **specs)(x)


def test_a_misaligned_block_is_refused():
    spec = pl.BlockSpec((4, 128), lambda i: (i, 0))
    with pytest.raises(smalti.Refusal, match="test_pallas_tpu.py") as raised:
        pl.pallas_call(fill, like(X), grid=(4,), out_specs=spec)()
    assert raised.value.code == "E1003"


def test_a_ragged_output_that_asks_to_be_revisited_is_refused():
    mode = pl.Buffered(1, revisit=pl.RevisitMode.ANY)
    spec = pl.BlockSpec((8, 128), lambda i: (i % 2, 0), pipeline_mode=mode)
    with pytest.raises(smalti.Refusal, match="RevisitMode"):
        pl.pallas_call(fill, like(X[:12]), grid=(4,), out_specs=spec)()


def test_a_constraint_on_an_operands_memory_changes_nothing():
    kernel = with_dma(lambda x_ref, y_ref, *_: pltpu.sync_copy(x_ref.at[8:], y_ref))
    constrained = jax.jit(lambda x: kernel(pltpu.with_memory_space_constraint(x, pltpu.HBM)))
    assert_array_equal(constrained(X), X[8:])


def test_a_library_kernel_under_jit_and_vmap():
    rows = jax.jit(jax.vmap(lambda x: smalti.jax.call("softmax", x)))(X.reshape(2, 8, 128) / 99)
    assert_allclose(rows.reshape(X.shape), jax.nn.softmax(X / 99), 1e-5)


def test_an_output_that_is_never_written_gets_a_warning():
    with pytest.warns(smalti.KernelWarning, match="1024 of the 1024 elements"):
        with_dma(lambda x_ref, y_ref, staged, done: pltpu.sync_copy(x_ref.at[8:], staged))(X)


def test_ctrl_c_stops_the_evaluator():
    script = """if True:
        import os, signal, threading
        import jax, numpy as np, smalti
        from smalti.jax._ffi import call_compiled

        text = "kernel spin(inout y: f32[512, 512]) { for %i = 0 to 1000000 { store %y, 1.0 } }"
        kernel, x = smalti.Kernel.parse(text).compile("tpu_v5e"), np.ones((512, 512), np.float32)
        under_xla = jax.jit(lambda x: call_compiled(kernel, [x])[0]).lower(x).compile()
        signal.signal(signal.SIGINT, signal.default_int_handler)
        for run in (kernel.run, lambda x: np.asarray(under_xla(x))):
            threading.Timer(1, os.kill, (os.getpid(), signal.SIGINT)).start()
            try:
                run(x)
            except KeyboardInterrupt:
                print("interrupted")
        """
    printed = subprocess.check_output([sys.executable, "-c", script], text=True, timeout=120)
    assert printed.split() == ["interrupted"] * 2
