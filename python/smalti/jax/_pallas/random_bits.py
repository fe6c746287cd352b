"""`jax.random`, and the stand-in for a TPU's own generator.

JAX's generators are functions of arrays, which are expanded. Only their hash is a primitive.
"""

from collections.abc import Sequence
from functools import partial

from .. import _internals
from .._internals import Equation
from . import keys, memory, views
from .arithmetic import aligned
from .expansions import expand
from .translator import Translator, rule
from .values import Ref, Shape, Unsupported, Value, constant

# Threefry-2x32 with 20 rounds, from Salmon et al., "Parallel random numbers: as easy as 1, 2, 3".
_ROUNDS = 20
_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_PARITY = 0x1BD11BDA


def _threefry(t: Translator, key: Sequence[Value], x: Value, y: Value) -> list[Value]:
    schedule = [*key, t.apply("xor", t.apply("xor", *key), _PARITY)]
    x, y = t.apply("add", x, key[0]), t.apply("add", y, key[1])
    for done in range(1, _ROUNDS + 1):
        distance, x = _ROTATIONS[(done - 1) % len(_ROTATIONS)], t.apply("add", x, y)
        rotated = t.apply("or", t.apply("shl", y, distance), t.apply("shr", y, 32 - distance))
        y = t.apply("xor", rotated, x)
        if done % 4 == 0:
            injection = done // 4
            x = t.apply("add", x, schedule[injection % 3])
            y = t.apply("add", y, t.apply("add", schedule[(injection + 1) % 3], injection))
    return [x, y]


@rule("threefry2x32")
def _hash(t: Translator, equation: Equation, *operands: Value) -> list[Value]:
    *key, x, y = aligned(t, equation, operands)
    return _threefry(t, key, x, y)


def _counters(t: Translator, shape: Shape) -> Value:
    """Each element's row-major position."""
    positions = constant(0, "i32", shape)
    if 0 not in shape:
        for axis, size in enumerate(shape):
            positions = t.offset(t.iota(shape, axis), positions, size)
    return t.convert(positions, "u32", "bitcast")


@rule("iota_2x32_shape")
def _wide_iota(t: Translator, equation: Equation) -> list[Value]:
    """The high words and the low ones. No tile has 2³² elements."""
    shape = tuple(equation.params["shape"])
    return [constant(0, "u32", shape), _counters(t, shape)]


@rule("random_wrap", "random_unwrap", "random_clone")
def _same_words(t: Translator, equation: Equation, x: Value) -> Value:
    keys.admit(t)
    return x


@rule("random_seed", "random_split", "random_fold_in", "random_bits", "raw_bits")
def _generate(t: Translator, equation: Equation, *operands: Value) -> list[Value]:
    keys.admit(t)
    if equation.params.get("order") not in (None, "unordered"):
        raise Unsupported("an `order` of random bits", "leave it out")
    try:
        return expand(t, partial(_internals.on_key_data, equation), *operands)
    except (NotImplementedError, ValueError) as lack:
        what = f"{t.written_as(equation)} with this kind of key: {lack}"
        raise Unsupported(what, "use a key of `threefry2x32`, JAX's default") from None


@rule("prng_split")
def _split_key(t: Translator, equation: Equation, key: Value) -> list[Value]:
    return keys.words(t, key, key.shape)


@rule("prng_join")
def _join_key(t: Translator, equation: Equation, *parts: Value) -> Value:
    keys.admit(t)
    own = _internals.key_shape(equation.outvars[0].aval.dtype)
    return keys.joined(t, [t.convert(x, "u32") for x in parts], own)


# What a TPU's generator computes isn't published, so Threefry takes its place on every platform.
# The state is a key that the seeds are hashed into, and a count of the draws since.


class NeedsGenerator(Exception):
    """The state outlives every region, so the translation must start again and declare it first."""


def declare_generator(t: Translator) -> None:
    t.generator = Ref(t.named(t.ir.smem("u32", [3]), "prng_state"), "u32", (3,), "shared")


def _state(t: Translator, equation: Equation) -> list[Ref]:
    if not t.target.has_vmem:
        raise Unsupported(f"{t.written_as(equation)} on a GPU", "use `jax.random`'s default keys")
    if t.generator is None:
        raise NeedsGenerator
    return [views.sliced(t, t.generator, [views.Range(constant(i), None)]) for i in range(3)]


@rule("prng_seed")
def _seed(t: Translator, equation: Equation, *seeds: Value) -> None:
    state, zero = _state(t, equation), constant(0, "u32")
    key = [zero, zero]
    for word in (word for seed in seeds for word in keys.words(t, seed, seed.shape)):
        key = _threefry(t, key, t.convert(word, "u32"), zero)
    for ref, x in zip(state, [*key, zero], strict=True):
        memory.store(t, ref, x)


@rule("prng_random_bits")
def _draw(t: Translator, equation: Equation) -> Value:
    state = _state(t, equation)
    *key, draws = (memory.load(t, ref) for ref in state)
    memory.store(t, state[-1], t.apply("add", draws, 1))
    t.fall_back(
        t.place,
        "the TPU's generator uses Threefry in software, whose bits differ from the hardware's",
        "for bits that are the same everywhere, use `jax.random` with its default keys",
    )
    hashed = _threefry(t, key, draws, _counters(t, tuple(equation.params["shape"])))
    return t.convert(t.apply("xor", *hashed), "i32", "bitcast")
