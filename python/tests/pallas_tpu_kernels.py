"""Pallas kernels for TPUs, each with its arguments and the result that it must give.

`CASES` maps a name to a function that makes the `Case`. Call it under `smalti.jax.use`.
"""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax
from jax.experimental import pallas as pl
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.tpu import flash_attention, matmul
from pallas_functions import FUNCTIONS, whole_numbers

HBM = pl.BlockSpec(memory_space=pl.ANY)
SCALARS = pl.BlockSpec(memory_space=pltpu.SMEM)
DMA = pltpu.SemaphoreType.DMA


class Case(NamedTuple):
    function: Callable[..., Any]
    arrays: list[Any]
    expected: Any
    tolerance: float = 0


CASES: dict[str, Callable[[], Case]] = {}


def case(make):
    CASES[make.__name__] = make
    return make


def like(array):
    return jax.ShapeDtypeStruct(array.shape, array.dtype)


def semantics(*kinds):
    return pltpu.CompilerParams(dimension_semantics=kinds)


def in_kernel(function, *arrays):
    """The function on whole arrays in VMEM, against the same outside a kernel."""
    expected = jax.device_get(jax.jit(function)(*arrays))
    leaves, tree = jax.tree.flatten(expected)

    def body(*refs):
        results = jax.tree.leaves(function(*(ref[...] for ref in refs[: len(arrays)])))
        for ref, result in zip(refs[len(arrays) :], results, strict=True):
            ref[...] = result

    kernel = pl.pallas_call(body, [like(leaf) for leaf in leaves])
    return Case(lambda *arrays: tree.unflatten(kernel(*arrays)), list(arrays), expected)


CASES.update({name: partial(in_kernel, f, *arrays) for name, (f, arrays) in FUNCTIONS.items()})


@case
def leading_axis_gather():
    x, indices = whole_numbers((4, 2, 8, 128)), whole_numbers((4, 2, 8, 128), np.int32, 99) % 4
    found = in_kernel(lambda x, i: jnp.take_along_axis(x, i, 0), x, indices)
    return found._replace(expected=np.take_along_axis(x, indices, 0))


@case
def one_index_in_each_long_row():
    x, indices = whole_numbers((128, 1000), limit=9999), whole_numbers((128, 1), np.int32, 999)
    found = in_kernel(lambda x, i: jnp.take_along_axis(x, i, 1), x, indices)
    return found._replace(expected=np.take_along_axis(x, indices, 1))


@case
def dma_of_one_row_beside_an_unused_operand():
    def body(x_ref, unused_ref, y_ref, done):
        pltpu.async_copy(x_ref.at[pl.ds(1, 1)], y_ref, done).wait()

    x = whole_numbers((2, 256), limit=999)
    kernel = pl.pallas_call(body, like(x[1:]), in_specs=[HBM, HBM], scratch_shapes=[DMA])
    return Case(kernel, [x, -x], x[1:])


@case
def rotations_and_bitcasts():
    def function(x, halves):
        shift = x[0, 0] % 7 + 130
        return {
            "static": [pltpu.roll(x, 3, 0), pltpu.roll(x, 200, 1), pltpu.roll(x, 0, 1)],
            "dynamic": [pltpu.roll(x, shift, 0), pltpu.roll(x, shift, 1)],
            "strided": pltpu.roll(x, 5, 1, stride=3, stride_axis=0),
            "packed": [pltpu.bitcast(halves, np.int32), pltpu.bitcast(x, np.int8)],
            "same width": pltpu.bitcast(x, np.uint32),
            "regrouped": pltpu.einshape("(ab)c->b(ac)", x, a=2),
            "reciprocal": pl.reciprocal((1 << (x & 7)).astype(np.float32)),
        }

    x = whole_numbers((8, 128), np.int32, 2**30)
    return in_kernel(function, x, whole_numbers((16, 128), np.int16, 2**14))


@case
def precisions():
    def body(a_ref, b_ref, rounded_ref, exact_ref, integer_ref):
        a, b = a_ref[...], b_ref[...]
        rounded_ref[...] = a @ b
        exact_ref[...] = jnp.dot(a, b, precision="highest")
        a, b = (x.astype(np.int32).astype(np.int8) for x in (a, b))
        integer_ref[...] = jnp.dot(a, b, preferred_element_type=np.int32)

    a, b = whole_numbers((8, 128), limit=999), whole_numbers((128, 128))
    rounded = a.astype(jnp.bfloat16).astype(np.float32) @ b
    expected = [rounded, a @ b, a.astype(np.int32).astype(np.int8) @ b.astype(np.int32)]
    return Case(pl.pallas_call(body, [like(x) for x in expected]), [a, b], expected)


@case
def ragged_squeezed_blocks():
    def body(x_ref, bias_ref, y_ref):
        y_ref[...] = x_ref[...] + bias_ref[...] + pl.program_id(0) * pl.num_programs(1)

    x, bias = whole_numbers((3, 20, 200)), whole_numbers((1, 200))
    block = pl.BlockSpec((None, 8, 128), lambda b, i, j: (b, i, j))
    specs = [block, pl.BlockSpec((1, 128), lambda b, i, j: (0, j))]
    kernel = pl.pallas_call(
        body,
        like(x),
        grid=(3, 3, 2),
        in_specs=specs,
        out_specs=block,
        compiler_params=semantics("parallel", "arbitrary", "parallel"),
    )
    return Case(kernel, [x, bias], x + bias + np.float32([0, 3, 6])[:, None, None])


def _sum_of_row_blocks(x):
    def body(x_ref, y_ref):
        @pl.when(pl.program_id(0) == 0)
        def _():
            y_ref[...] = jnp.zeros_like(y_ref)

        y_ref[...] += x_ref[...]

    specs = [pl.BlockSpec((8, 128), lambda i: (i, 0))]
    options = {"in_specs": specs, "compiler_params": pltpu.CompilerParams()}
    return pl.pallas_call(body, like(x[:8]), grid=(len(x) // 8,), **options)(x)


@case
def accumulation_under_four_vmaps():
    x = whole_numbers((2, 3, 2, 2, 24, 128))
    mapped = jax.vmap(jax.vmap(jax.vmap(jax.vmap(_sum_of_row_blocks))))
    return Case(mapped, [x], x.reshape(2, 3, 2, 2, 3, 8, 128).sum(4))


@case
def prefetched_scalars():
    def body(order_ref, scales_ref, x_ref, y_ref, total_ref, count):
        step = pl.program_id(0)

        @pl.when(step == 0)
        def _():
            count[0] = 0

        y_ref[...] = x_ref[...] * scales_ref[step]
        count[0] += order_ref[step]
        total_ref[0] = count[0]

    order, scales, x = np.int8([2, 0, 2]), np.float32([1, 2, 3]), whole_numbers((4, 8, 128))
    spec = pltpu.PrefetchScalarGridSpec(
        1,
        (3,),
        [SCALARS, pl.BlockSpec((None, 8, 128), lambda i, order: (order[i].astype(int), 0, 0))],
        [pl.BlockSpec((None, 8, 128), lambda i, _: (i, 0, 0)), SCALARS],
        [pltpu.SMEM((1,), np.int32)],
    )
    expected = [x[order] * scales[:, None, None], np.int32([4])]
    kernel = pl.pallas_call(body, [like(y) for y in expected], grid_spec=spec)
    return Case(kernel, [order, scales, x], expected)


@case
def loads_through_reinterpreted_references():
    def body(x_ref, rows_ref, words_ref):
        rows_ref[...] = x_ref.reshape(32, 128)[1::2]
        words_ref[...] = x_ref.at[1].bitcast(np.int32)[2:6]

    x = whole_numbers((2, 16, 128), np.int16, 2**14)
    expected = [x.reshape(32, 128)[1::2], x[1].T.copy().view(np.int32).T[2:6]]
    return Case(pl.pallas_call(body, [like(y) for y in expected]), [x], expected)


def _aliased(source):
    """Updates the second of three blocks twice, from the input's block `source`."""

    def body(x_ref, y_ref):
        y_ref[...] = jnp.zeros_like(y_ref)
        y_ref[...] += x_ref[...] + pl.program_id(0)

    x = whole_numbers((24, 128))
    kernel = pl.pallas_call(
        body,
        like(x),
        grid=(2,),
        in_specs=[pl.BlockSpec((8, 128), lambda _: (source, 0))],
        out_specs=pl.BlockSpec((8, 128), lambda _: (1, 0)),
        input_output_aliases={0: 0},
    )
    return Case(kernel, [x], np.concatenate([x[:8], x[8 * source :][:8] + 1, x[16:]]))


CASES["alias_of_the_same_block"] = partial(_aliased, 1)
CASES["alias_of_another_block"] = partial(_aliased, 2)


@case
def an_input_as_scratch():
    def body(x_ref, y_ref):
        x_ref[...] += 1
        y_ref[...] = x_ref[...]

    x = whole_numbers((16, 128))
    kernel = pl.pallas_call(
        body,
        jax.ShapeDtypeStruct((32, 128), x.dtype),
        grid=(4,),
        in_specs=[pl.BlockSpec((8, 128), lambda i: (i // 2, 0))],
        out_specs=pl.BlockSpec((8, 128), lambda i: (i, 0)),
    )
    return Case(kernel, [x], np.concatenate([x[:8] + 1, x[:8] + 2, x[8:] + 1, x[8:] + 2]))


@case
def masked_stores_into_fresh_memory():
    def body(x_ref, y_ref, scratch):
        x = x_ref[...]
        pltpu.store(scratch, x, mask=x > 0)
        pltpu.store(scratch, -x, mask=x <= 0)
        pltpu.store(y_ref, scratch[...], mask=x != 1)
        pltpu.store(y_ref, x * 9, mask=x == 1)

    x = whole_numbers((8, 128))
    kernel = pl.pallas_call(body, like(x), scratch_shapes=[pltpu.VMEM(x.shape, x.dtype)])
    return Case(kernel, [x], np.where(x == 1, 9, abs(x)))


@case
def masked_stores_into_part_of_a_tile():
    def body(at_ref, x_ref, y_ref):
        y_ref[...] = x_ref[...]
        x = x_ref[:3]
        pltpu.store(y_ref.at[pl.ds(at_ref[0], 3)], -x, mask=x > 0)
        pltpu.store(y_ref.at[0], x[1], mask=x[1] < 0)

    x = whole_numbers((16, 256))
    expected = x.copy()
    expected[6:9] = np.where(x[:3] > 0, -x[:3], x[6:9])
    expected[0] = np.where(x[1] < 0, x[1], x[0])
    specs = [pl.BlockSpec(memory_space=pltpu.SMEM), pl.BlockSpec()]
    return Case(pl.pallas_call(body, like(x), in_specs=specs), [np.int32([6]), x], expected)


@case
def double_buffered_dmas():
    def body(x_ref, y_ref):
        def copy(step, buffers, done):
            rows = x_ref.at[pl.ds(step * 8, 8)]
            return pltpu.make_async_copy(rows, buffers.at[step % 2], done.at[step % 2])

        @partial(pl.run_scoped, buffers=pltpu.VMEM((2, 8, 128), np.float32), done=DMA((2,)))
        def _(buffers, done):
            copy(0, buffers, done).start()

            @pl.loop(0, 4)
            def _(step):
                pl.when(step < 3)(lambda: copy(step + 1, buffers, done).start())
                copy(step, buffers, done).wait()
                buffers[step % 2] *= 2
                pltpu.sync_copy(buffers.at[step % 2], y_ref.at[pl.ds(step * 8, 8)])

    x = whole_numbers((32, 128))
    return Case(pl.pallas_call(body, like(x), in_specs=[HBM], out_specs=HBM), [x], 2 * x)


def _pipelined_sum(x_ref, y_ref, z_ref):
    def step(x_ref, y_ref, z_ref):
        z_ref[...] = x_ref[...] + y_ref[...]

    block = pl.BlockSpec((8, 128), lambda i, j: (i, j))
    pltpu.emit_pipeline(step, grid=(3, 2), in_specs=[block] * 2, out_specs=[block])(
        x_ref, y_ref, z_ref
    )


@case
def an_emitted_pipeline():
    x, y = whole_numbers((2, 24, 256))
    kernel = pl.pallas_call(_pipelined_sum, like(x), in_specs=[HBM] * 2, out_specs=HBM)
    return Case(kernel, [x, y], x + y)


@case
def a_kernel_on_a_mesh():
    def body(x_ref, y_ref, staged):
        pltpu.sync_copy(x_ref, staged)
        staged[...] += lax.axis_index("core") + 1
        pltpu.sync_copy(staged, y_ref)

    x = whole_numbers((8, 128))
    mesh, scratch = pltpu.TensorCoreMesh(axis_name="core"), [pltpu.VMEM(x.shape, x.dtype)]
    return Case(pl.kernel(body, like(x), mesh=mesh, scratch_types=scratch), [x], x + 1)


@case
def a_core_map_over_references():
    def function(x, y):
        x_ref, y_ref, z_ref = map(jax.new_ref, (x, y, jnp.zeros_like(x)))
        mesh = pltpu.TensorCoreMesh(axis_name="core")
        pl.core_map(mesh)(lambda: _pipelined_sum(x_ref, y_ref, z_ref))
        return z_ref[...]

    x, y = whole_numbers((2, 24, 256))
    return Case(function, [x, y], x + y)


def _shipped_matmul(dtype, sums):
    a, b = whole_numbers((32, 256), dtype), whole_numbers((256, 256), dtype)
    function = partial(matmul.matmul, block_shape=(32, 128), block_k=128, out_dtype=sums)
    return Case(function, [a, b], a.astype(sums) @ b.astype(sums))


CASES["shipped_matmul"] = partial(_shipped_matmul, jnp.bfloat16, np.float32)
CASES["shipped_matmul_of_integers"] = partial(_shipped_matmul, np.int8, np.int32)


def _shipped_attention(causal, transform=lambda function: function):
    shape = (3, 1, 2, 256, 128)
    q, k, v = np.random.default_rng(0).standard_normal(shape).astype(jnp.bfloat16)
    options = {"causal": causal, "sm_scale": 128**-0.5}
    reference = partial(flash_attention.mha_reference_no_custom_vjp, **options)
    expected = jax.jit(transform(reference))(*(x.astype(np.float32) for x in (q, k, v)))
    kernel = transform(partial(flash_attention.flash_attention, **options))
    # The results, and the weights that they are sums of, are rounded to bfloat16.
    return Case(kernel, [q, k, v], expected, tolerance=2**-6)


def _gradients(function):
    weights = np.random.default_rng(1).standard_normal((256, 128)).astype(jnp.bfloat16)
    return jax.grad(lambda *x: (function(*x).astype(np.float32) * weights).sum(), (0, 1, 2))


CASES["shipped_attention"] = partial(_shipped_attention, False)
CASES["shipped_causal_attention"] = partial(_shipped_attention, True)
CASES["shipped_attention_backward"] = partial(_shipped_attention, True, _gradients)
