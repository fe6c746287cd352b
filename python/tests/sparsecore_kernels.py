"""Pallas kernels for a SparseCore. Each of `CASES` gives a function, its operands and its result."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas import tpu_sc as plsc

DMA = pltpu.SemaphoreType.DMA
# As smalti's own text is, so that stock Pallas's can be put beside it.
NO_LAYOUTS = pltpu.CompilerParams(needs_layout_passes=False, use_tc_tiling_on_sc=False)


def lanes():
    return plsc.get_sparse_core_info().num_lanes


def counting(*shape, dtype=np.int32):
    return np.arange(np.prod(shape)).reshape(shape).astype(dtype)


def on_subcores(body, like, *scratch, cores=1, subcores=1):
    mesh = plsc.VectorSubcoreMesh(
        core_axis_name="core", subcore_axis_name="subcore", num_cores=cores, num_subcores=subcores
    )
    return pl.kernel(
        body, out_type=like, mesh=mesh, scratch_types=scratch, compiler_params=NO_LAYOUTS
    )


def on_scalar_subcores(body, like, *scratch, cores=1):
    mesh = plsc.ScalarSubcoreMesh(axis_name="core", num_cores=cores)
    return pl.kernel(
        body, out_type=like, mesh=mesh, scratch_types=scratch, compiler_params=NO_LAYOUTS
    )


def vmem(x):
    return pltpu.VMEM(x.shape, x.dtype)


def in_registers(function, x):
    """Applies it to all of `x`, in one subcore."""
    like = jax.eval_shape(function, x)

    def body(x_hbm, y_hbm, x_ref, y_ref):
        pltpu.sync_copy(x_hbm, x_ref)
        y_ref[...] = function(x_ref[...])
        pltpu.sync_copy(y_ref, y_hbm)

    return on_subcores(body, like, vmem(x), vmem(like))


def scalar_sums():
    x = counting(2, 16)

    def body(x_hbm, y_hbm, sums):
        pltpu.sync_copy(x_hbm.at[lax.axis_index("core")], sums)

        @plsc.parallel_loop(0, 16, 2, carry=jnp.int32(0))
        def _(at, total):
            sums[at] += total
            return sums[at]

        pltpu.sync_copy(sums, y_hbm.at[lax.axis_index("core")])

    wanted = x.copy()
    wanted[:, ::2] = x[:, ::2].cumsum(1)
    return on_scalar_subcores(body, x, pltpu.SMEM((16,), x.dtype), cores=2), [x], wanted


def a_pipelined_gather():
    """Both cores do all of the work, and so write the same."""
    table, picks = counting(32, 16), counting(1, 64) * 7 % 32

    def body(table_hbm, picks_hbm, rows_hbm):
        pltpu.emit_pipeline(
            lambda picks_ref, rows: pltpu.sync_copy(table_hbm.at[picks_ref.at[0]], rows),
            grid=(8,),
            in_specs=[pl.BlockSpec((1, 8), lambda step: (0, step))],
            out_specs=[pl.BlockSpec((8, 16), lambda step: (step, 0))],
            core_axis_name="subcore",
            dimension_semantics=(pltpu.PARALLEL,),
        )(picks_hbm, rows_hbm)

    wanted = table[picks[0]]
    return on_subcores(body, wanted, cores=2, subcores=2), [table, picks], wanted


def a_histogram(without=None):
    """Each subcore adds rows to the core's sums, but for those whose index is 3."""
    rows, picks = counting(4, 8, 8, dtype=np.float32), counting(4, 8) * 5 % 6

    def body(rows_hbm, picks_hbm, sums_hbm, rows_ref, picks_ref, sums):
        me = lax.axis_index("subcore")
        pltpu.sync_copy((rows_hbm.at[me], picks_hbm.at[me]), (rows_ref, picks_ref))
        pl.when(me == 0)(lambda: pltpu.sync_copy(rows_ref, sums))  # clear
        if without != "first":
            plsc.subcore_barrier()
        target = sums.at[plsc.Indices(picks_ref, ignored_value=3)]
        pltpu.sync_copy(rows_ref, target, add=True)  # add
        pl.when((me != 2) | (without != "one arrival"))(plsc.subcore_barrier)
        pl.when(me == 1)(lambda: pltpu.sync_copy(sums, sums_hbm))

    wanted = rows[0].copy()
    np.add.at(wanted, picks[picks != 3], rows[picks != 3])
    scratch = vmem(rows[0]), vmem(picks[0]), pltpu.VMEM_SHARED((8, 8), np.float32)
    return on_subcores(body, wanted, *scratch, subcores=4), [rows, picks], wanted


def loads_and_stores_by_index():
    x, n = counting(lanes(), lanes()), lanes()

    def body(x_hbm, y_hbm, ref):
        pltpu.sync_copy(x_hbm, ref)
        lane = jnp.arange(n)
        diagonal = plsc.load_gather(ref, [lane, lane], mask=lane > 0)
        plsc.addupdate_scatter(ref, [lane & 1, lane & 2], diagonal, mask=lane > 0)
        plsc.store_scatter(ref.at[3], [n - 1 - lane], ref[4] + ref[5][2])
        pltpu.sync_copy(ref, y_hbm.at[n - 1 - lane])

    wanted, lane = x.copy(), np.arange(1, n)
    np.add.at(wanted, (lane & 1, lane & 2), x[lane, lane])
    wanted[3] = (x[4] + x[5, 2])[::-1]
    return on_subcores(body, x, vmem(x)), [x], wanted[::-1]


def a_counter():
    def body(y_hbm, counter, y_ref):
        me = lax.axis_index("subcore")
        counter[0] = 10 * me
        plsc.subcore_barrier()
        old = plsc.fetch_and_add(counter.at[0], me + 1, subcore_id=(me + 1) & 3)
        plsc.subcore_barrier()
        y_ref[...] = jnp.where(jnp.arange(lanes()) == 0, old, counter[0])
        pltpu.sync_copy(y_ref, y_hbm.at[me])

    wanted = np.repeat(np.int32([[4], [11], [22], [33]]), lanes(), 1)
    wanted[:, 0] = 10, 20, 30, 0
    scratch = pltpu.SMEM((1,), np.int32), vmem(wanted[0])
    return on_subcores(body, wanted, *scratch, subcores=4), [], wanted


def scans_and_sorts():
    x, n = counting(lanes()) * 5 % 7 - 2, lanes()

    def body(x_hbm, y_hbm, x_ref, y_ref):
        pltpu.sync_copy(x_hbm, x_ref)
        x, lane = x_ref[...], jnp.arange(n)
        y_ref[0] = plsc.cumsum(x, mask=x > 0)
        y_ref[1] = plsc.cummax(x, mask=lane > 1)
        y_ref[2] = plsc.sort_key_val(x, lane, descending=True)[1]
        y_ref[3], is_last = plsc.scan_count(x)
        y_ref[4] = plsc.all_reduce_ffs(is_last) + 100 * plsc.all_reduce_population_count(is_last)
        y_ref[5] = lane
        plsc.addupdate_compressed(y_ref.at[5], x, mask=x > 0)
        y_ref[6] = jnp.where(x > 0, plsc.load_expanded(x_ref.at[...], mask=x > 0), 9)
        pltpu.sync_copy(y_ref, y_hbm)

    is_last = np.array([it not in x[at + 1 :] for at, it in enumerate(x)])
    wanted = [
        np.cumsum(x * (x > 0)),
        [*x[:2], *np.maximum.accumulate(x[2:])],
        np.argsort(-x, stable=True),
        [sum(x[: at + 1] == it) for at, it in enumerate(x)],
        np.full(n, is_last.argmax() + 100 * is_last.sum()),
        np.arange(n) + np.pad(x[x > 0], (0, sum(x <= 0))),
        np.where(x > 0, x[np.cumsum(x > 0) - 1], 9),
    ]
    return on_subcores(body, np.int32(wanted), vmem(x), vmem(np.int32(wanted))), [x], wanted


def a_gather_of_columns():
    x, picks = counting(2, 16, 8), np.int32([3, 0, 15, 3, 9, 1, 2, 4])

    def body(x_hbm, picks_hbm, y_hbm, picks_ref, y_ref):
        pltpu.sync_copy(picks_hbm, picks_ref)
        pltpu.sync_copy(x_hbm.at[:, picks_ref], y_ref)
        pltpu.sync_copy(y_ref, y_hbm)

    return on_subcores(body, x[:, picks], vmem(picks), vmem(x[:, picks])), [x, picks], x[:, picks]


def ragged_tiles():
    """No size is a register's, and the loop carries a tile and a mask."""

    def function(x):
        def step(_, carried):
            y, is_odd = carried
            return jnp.where(is_odd, y + x.max(0), y.T.reshape(y.shape)), ~is_odd

        y, _ = lax.fori_loop(0, 3, step, (x, x & 1 == 1))
        picked = jnp.take_along_axis(y, x % 3, 0) + y.sum(1, keepdims=True)
        return jnp.concatenate([picked[:, 3:], x[:, :2].astype(np.int8).astype(np.int32)], 1)

    x = counting(3, 19) * 37
    return in_registers(function, x), [x], function(jnp.asarray(x))


def a_copy_across_kernels(start=True):
    """One kernel makes the semaphore, the next starts the DMA, and the last waits for it."""

    def function(x):
        semaphore = on_scalar_subcores(lambda _: None, DMA(()))()
        done = jax.new_ref(semaphore, memory_space=pltpu.SEMAPHORE)
        refs = [jax.new_ref(it, memory_space=pltpu.HBM) for it in (x, jnp.zeros_like(x))]
        if start:
            on_scalar_subcores(lambda: pltpu.make_async_copy(*refs, done).start(), ())()
        on_scalar_subcores(lambda: pltpu.make_async_copy(*refs, done).wait(), ())()
        return refs[1][...]

    return function, [counting(8, 16)], counting(8, 16)


WITH_STOCK_TEXT = scalar_sums, a_pipelined_gather, a_histogram, loads_and_stores_by_index, a_counter
"""Those whose text from stock Pallas the interpreter knows too."""
CASES = *WITH_STOCK_TEXT, scans_and_sorts, a_gather_of_columns, ragged_tiles
