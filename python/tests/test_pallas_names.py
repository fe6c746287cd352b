"""Messages speak of references by the user's names, and point at the user's lines."""

import functools
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import pallas as pl
from jax.experimental.pallas import mosaic_gpu as plgpu
from jax.experimental.pallas import tpu as pltpu
from pallas_kernels import X, like

import smalti
import smalti.jax

SCRATCH = [plgpu.SMEM(X.shape, X.dtype), plgpu.Barrier()]


def names(kernel, *arrays, target="sm_90a"):
    """Of the parameters, and of the allocations."""
    (compiled,) = smalti.jax.compile(kernel, *arrays, target=target)
    allocations = re.findall(
        r"%(\w+) = (?:smem|barriers?|accumulator|dma_semaphores)\b", compiled.ir
    )
    return re.findall(r"(?:inout|in|out|zeroed) (\w+):", compiled.ir), allocations


def staged_copy(source, result, staged, arrived):
    plgpu.copy_gmem_to_smem(source, staged, arrived)
    plgpu.barrier_wait(arrived)
    result[...] = staged[...]


@pytest.mark.parametrize(
    "scratch",
    [SCRATCH, dict(zip(("staged", "arrived"), SCRATCH, strict=True))],
    ids=["list", "dict"],
)
def test_a_mesh_kernel_keeps_its_names_under_vmap_too(scratch):
    kernel = plgpu.kernel(staged_copy, out_type=like(X), scratch_types=scratch)
    for found in names(kernel, X), names(jax.vmap(kernel), X[None]):
        assert (found[0], sorted(found[1])) == (["source", "result"], ["arrived", "staged"])


def test_names_pass_through_partials_and_trees():
    def body(scale, pair_refs, y_ref, shift=0):
        y_ref[...] = pair_refs[0][...] * scale + pair_refs[1][...] + shift

    kernel = plgpu.kernel(functools.partial(body, 2), out_type=like(X))
    assert names(kernel, (X, X))[0] == ["pair_refs_0", "pair_refs_1", "y_ref"]


def test_where_a_signature_leaves_doubt_the_uses_give_the_names():
    def body(scale, x, y):
        row = x.at[0]
        y[0] = row[...]
        pl.when(scale > 1)(lambda: y.set(x[...] * scale))

    kernel = plgpu.kernel(functools.partial(body, 2), out_type=like(X))
    assert names(kernel, X)[0] == ["x", "y"]

    def with_a_default(x, unused, y, bias_ref=None):
        y[...] = x[...]

    assert names(plgpu.kernel(with_a_default, out_type=like(X)), X, X)[0] == ["x", "input0", "y"]


def test_a_reference_that_a_kernel_closes_over_keeps_its_name():
    def copies(x):
        table = jax.new_ref(x)

        @plgpu.kernel(out_type=like(X), scratch_types=SCRATCH)
        def kernel(result, staged, arrived):
            plgpu.copy_gmem_to_smem(table.at[:], staged, arrived)
            plgpu.barrier_wait(arrived)
            result[...] = staged[...]

        return kernel()

    assert names(copies, X) == (["table", "result"], ["staged", "arrived"])


@pytest.mark.parametrize("target", ["sm_90a", "tpu_v5e"])
def test_reports_keep_names_outside_ascii(target):
    def body(位置, größe, λ_ref):
        λ_ref[...] = größe[...]
        größe[...] = λ_ref[位置[0]][None].repeat(8, 0)

    x = np.ones((8, 128), np.float32)
    spec = pltpu.PrefetchScalarGridSpec(1, scratch_shapes=[pltpu.VMEM(x.shape, x.dtype)])
    kernel = pl.pallas_call(body, like(x), grid_spec=spec)
    (compiled,) = smalti.jax.compile(kernel, np.int32([8]), target=target)
    assert [param.name for param in compiled.params] == ["位置", "größe"]
    assert target == "tpu_v5e" or compiled.ptx.isascii()
    with smalti.jax.use(target), pytest.raises(jax.errors.JaxRuntimeError, match="`%λ_ref`"):
        kernel(np.int32([8])).block_until_ready()


def test_names_that_repeat_or_start_oddly_still_compile():
    def body(_x, é, smem):
        @functools.partial(pl.run_scoped, smem=SCRATCH[0])
        def _(smem):
            smem[...] = _x[...]
            é[...] = smem[...]

        smem[...] = é[...]
        é[...] = smem[...]

    kernel = pl.pallas_call(body, like(X), scratch_shapes=SCRATCH[:1])
    assert names(kernel, X) == (["x", "é"], ["smem", "smem_2"])


def test_the_simulator_names_the_scratch_and_the_barrier():
    def forgets_to_wait(x_ref, y_ref, staged, arrived):
        plgpu.copy_gmem_to_smem(x_ref, staged, arrived)
        y_ref[...] = staged[...]

    def forgets_to_copy(x_ref, y_ref, staged, arrived):
        plgpu.barrier_wait(arrived)
        y_ref[...] = x_ref[...]

    for body, name in (forgets_to_wait, "shared `staged`"), (forgets_to_copy, "mbarrier `arrived`"):
        kernel = plgpu.kernel(body, out_type=like(X), scratch_types=SCRATCH)
        with smalti.jax.use("sm_90a"), pytest.raises(jax.errors.JaxRuntimeError, match=name):
            kernel(X).block_until_ready()


def test_a_fault_on_a_tpu_names_the_scratch():
    def body(table, x_ref, y_ref, staged, done):
        copy = pltpu.make_async_copy(x_ref, staged, done)
        copy.start()
        y_ref[...] = staged[...] + table[0]
        copy.wait()

    x = np.ones((8, 128), np.int32)
    spec = pltpu.PrefetchScalarGridSpec(
        1,
        in_specs=[pl.BlockSpec(memory_space=pl.ANY)],
        out_specs=pl.BlockSpec(),
        scratch_shapes=[pltpu.VMEM(x.shape, x.dtype), pltpu.SemaphoreType.DMA],
    )
    kernel = pl.pallas_call(body, like(x), grid_spec=spec)
    assert names(kernel, x[0], x, target="tpu_v5e") == (
        ["table", "x_ref", "y_ref"],
        ["staged", "done"],
    )
    with smalti.jax.use("tpu_v5e"), pytest.raises(jax.errors.JaxRuntimeError, match="`%staged`"):
        kernel(x[0], x).block_until_ready()


@pytest.mark.parametrize("call", [plgpu.kernel, pl.pallas_call])
def test_an_accumulator_among_the_scratch_is_refused_where_it_is_first_used(call):
    def body(y_ref, sums):
        y_ref[...] = jnp.zeros_like(y_ref)

        @pl.loop(0, 2)
        def _(i):
            y_ref[...] += sums[...]

    result, scratch = jax.ShapeDtypeStruct((48, 8), np.float32), [plgpu.ACC((48, 8), np.float32)]
    if call is plgpu.kernel:
        kernel = call(body, out_type=result, scratch_types=scratch)
    else:
        kernel = call(body, result, scratch_shapes=scratch)
    with pytest.raises(smalti.Refusal, match="can't accumulate") as raised:
        smalti.jax.compile(kernel, target="sm_90a")
    assert f"test_pallas_names.py:{body.__code__.co_firstlineno + 5}" in str(raised.value)
