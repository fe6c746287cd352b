"""Mosaic GPU's arithmetic against NumPy's. The importer narrows integers by their ranges, so those
are tested by random expressions on values of many ranges."""

import os
import random

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax._src.lib.mlir import ir
from jax._src.lib.mlir.dialects import arith, math, memref, scf, vector
from jax.experimental.mosaic import gpu as mgpu
from mosaic_gpu_programs import index, kernel, lane, like, tracing

WIDTHS = 4, 8, 16, 32, 32, 64, 64


def signed(value, bits):
    return (value + (1 << bits - 1)) % (1 << bits) - (1 << bits - 1)


def toward_zero(x, y):
    return abs(x) // abs(y) * (1 if (x < 0) == (y < 0) else -1)


BINARY = {
    "addi": lambda x, y: x + y,
    "subi": lambda x, y: x - y,
    "muli": lambda x, y: x * y,
    "andi": lambda x, y: x & y,
    "ori": lambda x, y: x | y,
    "xori": lambda x, y: x ^ y,
    "shli": lambda x, y: x << y,
    "floordivsi": lambda x, y: x // y,
    "ceildivsi": lambda x, y: -(-x // y),
    **{f"min{sign}i": min for sign in "su"},
    **{f"max{sign}i": max for sign in "su"},
    **{f"shr{sign}i": lambda x, y: x >> y for sign in "su"},
    **{f"div{sign}i": toward_zero for sign in "su"},
    **{f"rem{sign}i": lambda x, y: x - toward_zero(x, y) * y for sign in "su"},
}


class Expressions:
    """Each has a width, an MLIR value, and its signed value in each lane."""

    def __init__(self, seed, leaves):
        self.random, self.pool = random.Random(seed), list(leaves)

    def constant(self, bits):
        power = 1 << self.random.randrange(bits)
        value = self.random.choice(
            [power, power - 1, -power, self.random.randrange(-9, 99), 3 * power]
        )
        value = signed(value, bits)
        return bits, mgpu.c(value, ir.IntegerType.get_signless(bits)), [value] * 128

    def pick(self, bits):
        held, value, lanes = self.random.choice(self.pool[-12:] + self.pool[:3])
        kind = ir.IntegerType.get_signless(bits)
        if held > bits:
            return bits, arith.trunci(kind, value), [signed(x, bits) for x in lanes]
        if held < bits and self.random.random() < 0.5:
            return bits, arith.extui(kind, value), [x % (1 << held) for x in lanes]
        return bits, value if held == bits else arith.extsi(kind, value), lanes

    def grow(self):
        bits, name = self.random.choice(WIDTHS), self.random.choice([*BINARY, "select", "select"])
        _, x, xs = self.pick(bits)
        _, y, ys = self.constant(bits) if self.random.random() < 0.6 else self.pick(bits)
        if name == "select":
            predicate = self.random.randrange(10)
            test = ["eq", "ne", *["lt", "le", "gt", "ge"] * 2][predicate]
            key = (lambda it: it % (1 << bits)) if predicate > 5 else int
            holds = [getattr(key(a), f"__{test}__")(key(b)) for a, b in zip(xs, ys, strict=True)]
            _, z, zs = self.pick(bits)
            value = arith.select(arith.cmpi(arith.CmpIPredicate(predicate), x, y), z, y)
            return bits, value, np.where(holds, np.array(zs, object), np.array(ys, object)).tolist()
        if name.startswith("sh"):
            y, ys = arith.andi(y, mgpu.c(bits - 1, y.type)), [it & bits - 1 for it in ys]
        if ("div" in name or "rem" in name) and (0 in ys or -1 in ys):
            return None
        if name.endswith("ui"):
            xs, ys = ([it % (1 << bits) for it in each] for each in (xs, ys))
        return (
            bits,
            getattr(arith, name)(x, y),
            [signed(it, bits) for it in map(BINARY[name], xs, ys)],
        )


@pytest.mark.parametrize("seed", range(int(os.environ.get("SMALTI_RANDOM_KERNELS", "4"))))
def test_random_integer_expressions(seed):
    count, expected, names = 400, [], []
    data = np.random.default_rng(seed).integers(-(2**63), 2**63, 128) >> np.arange(128) % 64
    data[:4] = -(2**31), 2**31 - 1, -(2**63), 2**32 - 1

    def body(ctx, x, out, _):
        i32, i64 = map(ir.IntegerType.get_signless, (32, 64))
        loaded = memref.load(x, [lane()])
        leaves = [
            (64, arith.index_cast(i64, lane()), list(range(128))),
            (64, loaded, data.tolist()),
            (32, arith.trunci(i32, loaded), [signed(it, 32) for it in data.tolist()]),
        ]
        expressions = Expressions(seed, leaves)
        while len(expected) < count:
            if made := expressions.grow():
                bits, value, lanes = made
                wide = value if bits == 64 else arith.extsi(i64, value)
                memref.store(wide, out, [index(len(expected)), lane()])
                expected.append(lanes)
                names.append(str(value.owner))
                if len(set(lanes)) > 1:
                    expressions.pool.append(made)

    with jax.enable_x64(), tracing():
        got = np.asarray(kernel(body, data, like((count, 128), jnp.int64))(data))
    for name, row, lanes in zip(names, got, expected, strict=True):
        assert row.tolist() == lanes, name


def on_each(function, *arrays, target="sm_90a", dtype=None, width=2):
    """Applies an operation to vectors of `width` elements."""

    def body(ctx, *refs):
        *inputs, out, _ = refs
        start = [arith.muli(lane(), index(width))]
        loaded = [
            vector.load(ir.VectorType.get([width], it.type.element_type), it, start)
            for it in inputs
        ]
        vector.store(function(*loaded), out, start)

    with tracing(target):
        return np.asarray(
            kernel(body, arrays, like(arrays[0].shape, dtype or arrays[0].dtype))(*arrays)
        )


EDGES = [
    0.0,
    -0.0,
    1.0,
    -1.0,
    0.5,
    2.5,
    1.0000001,
    88.5,
    -100.0,
    1e-30,
    1e20,
    np.inf,
    -np.inf,
    np.nan,
]
SPREAD = np.concatenate([EDGES, np.random.default_rng(0).normal(0, 6, 256 - len(EDGES))]).astype(
    np.float32
)


@pytest.mark.parametrize(
    ("name", "reference"),
    {
        **{
            it: getattr(np, it)
            for it in [
                "exp",
                "exp2",
                "log",
                "log2",
                "log1p",
                "expm1",
                "tanh",
                "sin",
                "cos",
                "sqrt",
                "floor",
                "ceil",
            ]
        },
        "absf": np.abs,
        "roundeven": np.round,
        "round": lambda x: np.copysign(np.floor(np.abs(x) + 0.5), x),
        "rsqrt": lambda x: 1 / np.sqrt(x),
        "powf": np.power,
        "atan2": np.arctan2,
        "copysign": np.copysign,
        "remf": np.fmod,
        "maximumf": np.maximum,
        "minnumf": np.fmin,
    }.items(),
)
def test_functions_are_within_a_few_ulps(name, reference):
    operands = [SPREAD, np.roll(SPREAD, 5)][: getattr(reference, "nin", 1)]
    got = on_each(getattr(math, name, None) or getattr(arith, name), *operands)
    with np.errstate(all="ignore"):
        expected = reference(*(it.astype(np.float64) for it in operands)).astype(np.float32)
    np.testing.assert_allclose(got, expected, rtol=4 * 2.0**-23, atol=2.0**-148)


@pytest.mark.parametrize("target", ["sm_80", "sm_90a"])
@pytest.mark.parametrize("dtype", [jnp.float16, jnp.bfloat16, jnp.float32])
@pytest.mark.parametrize("may_fuse", [False, True])
def test_a_product_and_a_difference_fuse_only_if_both_allow_it(dtype, may_fuse, target):
    x = (1 + np.arange(256) / 300).astype(dtype)
    flags = arith.FastMathFlags.contract if may_fuse else arith.FastMathFlags.none
    rounded = (x.astype(np.float64) ** 2).astype(dtype)

    def error_of_square(x, rounded):
        return arith.subf(rounded, arith.mulf(x, x, fastmath=flags), fastmath=flags)

    exact = rounded.astype(np.float64) - x.astype(np.float64) ** 2
    got = on_each(error_of_square, x, rounded, target=target)
    np.testing.assert_array_equal(got, exact.astype(dtype) if may_fuse else np.zeros_like(x))


@pytest.mark.parametrize("predicate", list(arith.CmpFPredicate))
def test_float_comparisons(predicate):
    x, y = SPREAD, np.where(np.arange(256) % 3, np.roll(SPREAD, 1), SPREAD)
    name, unordered = predicate.name, np.isnan(x) | np.isnan(y)
    relations = {
        "EQ": x == y,
        "GT": x > y,
        "GE": x >= y,
        "LT": x < y,
        "LE": x <= y,
        "NE": (x < y) | (x > y),
        "RD": ~unordered,
    }
    expected = relations.get(name[1:], np.full(256, name == "AlwaysTrue")) | (
        unordered & (name[0] == "U")
    )
    words = lambda: ir.VectorType.get([2], ir.IntegerType.get_signless(32))
    got = on_each(
        lambda x, y: arith.extui(words(), arith.cmpf(predicate, x, y)), x, y, dtype=jnp.int32
    )
    np.testing.assert_array_equal(got, expected)


def test_narrow_elements_are_regrouped_from_the_lowest_bits():
    x = np.random.default_rng(1).integers(0, 256, 128 * 8).astype(np.uint8)

    def reverse_nibbles(bytes_):
        nibbles = vector.bitcast(ir.VectorType.get([16], ir.IntegerType.get_signless(4)), bytes_)
        return vector.bitcast(
            bytes_.type, vector.shuffle(nibbles, nibbles, list(range(15, -1, -1)))
        )

    expected = (x >> 4 | x << 4).reshape(128, 8)[:, ::-1].ravel()
    np.testing.assert_array_equal(on_each(reverse_nibbles, x, width=8), expected)


def test_loops_swap_what_they_carry_and_lanes_leave_them_apart():
    def body(ctx, out, _):
        @mgpu.fori(arith.remui(lane(), index(9)), [index(0), index(1)])
        def fibonacci(_, pair):
            return [pair[1], arith.addi(*pair)]

        halving = scf.WhileOp([lane().type] * 2, [lane(), fibonacci.results[0]])
        with ir.InsertionPoint(before := halving.before.blocks.append(*[lane().type] * 2)):
            scf.condition(
                arith.cmpi(arith.CmpIPredicate.ne, before.arguments[0], index(0)), before.arguments
            )
        with ir.InsertionPoint(after := halving.after.blocks.append(*[lane().type] * 2)):
            scf.yield_(
                [
                    arith.shrui(after.arguments[0], index(1)),
                    arith.addi(after.arguments[1], index(100)),
                ]
            )
        memref.store(arith.index_cast(out.type.element_type, halving.results[1]), out, [lane()])

    with tracing():
        got = kernel(body, (), like((128,), jnp.int32))()
    assert got.tolist() == [
        [0, 1, 1, 2, 3, 5, 8, 13, 21][it % 9] + 100 * it.bit_length() for it in range(128)
    ]
