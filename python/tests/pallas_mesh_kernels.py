"""Pallas kernels across TPU devices. Each takes one device's rows, under `shard_map` over an axis `x`."""

import jax
import jax.numpy as jnp
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu

DMA, REGULAR = pltpu.SemaphoreType.DMA, pltpu.SemaphoreType.REGULAR
HBM = pl.BlockSpec(memory_space=pl.ANY)


def like(x, *leading):
    return jax.ShapeDtypeStruct((*leading, *x.shape), x.dtype)


def neighbour(distance):
    size = lax.axis_size("x")
    return {"x": lax.rem(lax.axis_index("x") + size + distance, size)}


def shift(x, distance=1, **options):
    """Devices meet at entry, so it needs no barrier of its own."""

    def body(x_ref, y_ref, sent, received):
        pltpu.async_remote_copy(x_ref, y_ref, sent, received, neighbour(distance)).wait()  # shift

    params = pltpu.CompilerParams(**options)
    return pl.pallas_call(body, like(x), scratch_shapes=[DMA, DMA], compiler_params=params)(x)


def ring_sum(x, without=None, tag=None):
    """Passes each device's rows round the ring through two buffers. `without` names a line to leave out."""
    size = lax.axis_size("x")

    def body(x_ref, y_ref, buffers, sent, received, free):
        step = pl.program_id(0)
        slot = lax.rem(step, 2)

        def unless(name, action):
            return action() if name != without else None

        @pl.when(step == 0)
        def _():
            barrier = pltpu.get_barrier_semaphore(*[tag] * bool(tag))
            buffers[0] = y_ref[...] = x_ref[...]
            unless("signal left", lambda: pl.semaphore_signal(barrier, device_id=neighbour(-1)))
            unless("signal right", lambda: pl.semaphore_signal(barrier, device_id=neighbour(1)))
            unless("barrier", lambda: pl.semaphore_wait(barrier, 2))

        @pl.when(step > 0)
        def _():
            unless("wait free", lambda: pl.semaphore_wait(free))

        views = buffers.at[slot], buffers.at[1 - slot]
        copy = pltpu.async_remote_copy(*views, sent, received, neighbour(1))  # send
        unless("wait send", copy.wait_send)
        unless("wait recv", copy.wait_recv)
        y_ref[...] += buffers[1 - slot]  # add
        if without == "wait recv":
            # With no wait at all, it wouldn't compile.
            copy.wait_recv()

        @pl.when(step < size - 2)
        def _():
            unless("signal free", lambda: pl.semaphore_signal(free, device_id=neighbour(-1)))

    return pl.pallas_call(
        body,
        like(x),
        grid=(size - 1,),
        scratch_shapes=[pltpu.VMEM((2, *x.shape), x.dtype), DMA, DMA, REGULAR],
        compiler_params=pltpu.CompilerParams(collective_id=None if tag else 3),
    )(x)


def all_to_all(x):
    """Row `i` goes to device `i`, in HBM, with all the DMAs on one semaphore."""
    size = lax.axis_size("x")

    def body(x_ref, y_ref, sent, received):
        me = lax.axis_index("x")

        def copy(other):
            rows = x_ref.at[pl.ds(other, 1)], y_ref.at[pl.ds(me, 1)]
            return pltpu.make_async_remote_copy(*rows, sent, received, {"x": other})

        pl.loop(0, size)(lambda other: copy(other).start())
        pl.loop(0, size)(lambda other: copy(other).wait())

    options = {"in_specs": [HBM], "out_specs": HBM, "scratch_shapes": [DMA, DMA]}
    return pl.pallas_call(body, like(x[:size]), **options)(x)


def unaligned_inbox(x):
    """Its load takes more than it asks for, so the compiler would like to fill the buffer first."""

    def body(x_ref, y_ref, inbox, sent, received):
        pltpu.async_remote_copy(x_ref, inbox, sent, received, neighbour(1)).wait()
        y_ref[...] = inbox[pl.ds(lax.axis_index("x") + 1, 2)]

    scratch = [pltpu.VMEM(x.shape, x.dtype), DMA, DMA]
    return pl.pallas_call(body, like(x[:2]), scratch_shapes=scratch)(x)


def swap_halves(x, across_devices=False, waits=True):
    """Each of two cores sends its half of the rows to the other's memory."""
    half = x.shape[0] // 2
    scratch = [pltpu.VMEM((half, x.shape[1]), x.dtype), DMA, DMA]
    cores = pltpu.TensorCoreMesh(axis_name="core", num_cores=2)

    @pl.kernel(out_type=like(x), mesh=cores, scratch_types=scratch)
    def kernel(x_ref, y_ref, inbox, sent, received):
        core = lax.axis_index("core")
        rows = pl.ds(pl.multiple_of(core * half, half), half)
        to = {"core": 1 - core} | (neighbour(1) if across_devices else {})
        copy = pltpu.async_remote_copy(x_ref.at[rows], inbox, sent, received, to)
        copy.wait_send()
        steps = [copy.wait_recv, lambda: pltpu.sync_copy(inbox, y_ref.at[rows])]
        for step in steps if waits else reversed(steps):
            step()

    return kernel(x)


def on_devices(function, shape):
    """Its argument and its result have each device's rows in turn. The mesh's last axis is `x`."""
    names = ("y", "x")[-len(shape) :]
    make = jax.make_mesh if jax.device_count() > 1 else jax.sharding.AbstractMesh
    mesh = make(shape, names, (jax.sharding.AxisType.Auto,) * len(shape))
    specs = {"in_specs": jax.P(names), "out_specs": jax.P(names)}
    return jax.jit(jax.shard_map(function, mesh=mesh, check_vma=False, **specs))


def rows(devices, each=8):
    return jnp.arange(devices * each * 128, dtype=jnp.float32).reshape(-1, 128)
