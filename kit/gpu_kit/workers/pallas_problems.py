"""How each kernel that JAX ships is called, and what it should give."""

import importlib
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from . import references
from .references import Array, normal, product


@dataclass(frozen=True)
class Problem:
    function: Callable[..., Any]
    inputs: list[Array]
    reference: Callable[[], list[Array]]
    operations: float
    # The input that every output is proportional to.
    linear_in: int = 1


def shipped(name: str) -> Any:
    return importlib.import_module(f"jax.experimental.pallas.ops.gpu.{name}_mgpu")


def square_product(function: Callable[..., Any], a: Array, b: Array) -> Problem:
    return Problem(function, [a, b], lambda: [product(a, b)], 2 * len(a) ** 3)


def matmul(name: str, size: int, in_clusters: bool = False) -> Problem:
    module = shipped("hopper_matmul")
    pairs = module.MatmulDimension.M if in_clusters else None
    config = module.TuningConfig(128, 128, 64, 4, grid_tile_width=8, cluster_dimension=pairs)
    function = partial(module.matmul, c=None, config=config)
    return square_product(function, *normal(name, (size, size), (size, size)))


def mixed_matmul(name: str, size: int) -> Problem:
    module, (a, b) = shipped("hopper_mixed_type_matmul"), normal(name, (size, size), (size, size))
    config = module.TuningConfig(128, 128, 64, 4, grid_tile_width=8)
    function = partial(module.mixed_matmul_kernel, out_dtype=np.float16, config=config)
    return square_product(function, (8 * a).astype(np.int8), b)


def blackwell_matmul(name: str, size: int, in_pairs: bool = False) -> Problem:
    module = shipped("blackwell_matmul")
    function = partial(module.matmul_kernel, config=module.TuningConfig(128, 128, 64, 4, in_pairs))
    return square_product(function, *normal(name, (size, size), (size, size)))


def heads(name: str, size: int, count: int) -> list[Array]:
    """Arrays of [1, position, head, feature]. The kernels don't scale the scores, so `q` is scaled."""
    q, *others = normal(name, *[(1, size, max(2, size // 256), 128)] * count)
    return [q * np.float16(128**-0.5), *others]


def by_head(reference: Callable[..., list[Array]], inputs: list[Array]) -> list[Array]:
    each = [reference(*(it[0, :, head] for it in inputs)) for head in range(inputs[0].shape[2])]
    return [np.stack(results, axis=1)[None] for results in zip(*each, strict=True)]


def attention(name: str, size: int, entry: str = "attention", causal: bool = False) -> Problem:
    module, inputs = shipped("attention"), heads(name, size, 3)
    config = module.TuningConfig(block_q=64, block_kv=128, max_concurrent_steps=2, causal=causal)
    return Problem(
        lambda q, k, v: getattr(module, entry)(q, k, v, config),
        inputs,
        partial(by_head, lambda q, k, v: [references.attention(q, k, v, causal)], inputs),
        (2 if causal else 4) * inputs[0].size * size,
        linear_in=2,
    )


def attention_backward(name: str, size: int) -> Problem:
    """With its forward pass. The operations are those of the seven products that both need."""
    import jax

    module, inputs = shipped("attention"), heads(name, size, 4)
    blocks = {f"block_{side}_{of}": 64 for side in ("q", "kv") for of in ("dq", "dkv")}
    config = module.TuningConfig(64, 128, max_concurrent_steps=2, compute_wgs_bwd=2, **blocks)

    def gradients(q: Any, k: Any, v: Any, d_out: Any) -> Any:
        return jax.vjp(lambda *arrays: module.attention(*arrays, config), q, k, v)[1](d_out)

    reference = partial(by_head, references.attention_gradients, inputs)
    return Problem(gradients, inputs, reference, 14 * inputs[0].size * size, linear_in=3)


RAGGED = {
    "block_m": 128,
    "block_n": 128,
    "block_k": 64,
    "max_concurrent_steps": 4,
    "grid_block_n": 2,
}


def groups(size: int) -> tuple[Array, list[slice]]:
    """Four, which start and end inside tiles."""
    ends = [int(size * share) + 3 for share in (0.3, 0.4, 0.8)] + [size]
    spans = [slice(start, end) for start, end in zip([0, *ends], ends, strict=False)]
    return np.diff([0, *ends]).astype(np.int32), spans


def ragged_dot(name: str, size: int) -> Problem:
    (sizes, spans), (a, b) = groups(size), normal(name, (size, size), (4, size, size))
    return Problem(
        lambda a, b, sizes: shipped("ragged_dot").ragged_dot(a, b, group_sizes=sizes, **RAGGED),
        [a, b, sizes],
        lambda: [np.concatenate([product(a[span], it) for span, it in zip(spans, b, strict=True)])],
        2 * size**3,
    )


def transposed_ragged_dot(name: str, size: int) -> Problem:
    (sizes, spans), (a, b) = groups(size), normal(name, (size, size), (size, size))
    function = shipped("transposed_ragged_dot").transposed_ragged_dot
    return Problem(
        lambda a, b, sizes: function(a, b, group_sizes=sizes, **RAGGED),
        [a, b, sizes],
        lambda: [np.stack([product(a[span].T, b[span]) for span in spans])],
        2 * size**3,
    )


PROBLEMS: dict[str, Callable[[str, int], Problem]] = {
    "matmul": matmul,
    "matmul_in_clusters": partial(matmul, in_clusters=True),
    "mixed_matmul": mixed_matmul,
    "blackwell_matmul": blackwell_matmul,
    "blackwell_matmul_in_pairs": partial(blackwell_matmul, in_pairs=True),
    "attention": attention,
    "causal_attention": partial(attention, causal=True),
    "attention_by_emitter": partial(attention, entry="attention_with_pipeline_emitter"),
    "attention_backward": attention_backward,
    "ragged_dot": ragged_dot,
    "transposed_ragged_dot": transposed_ragged_dot,
}


def problem_of(name: str, is_small: bool) -> Problem:
    return PROBLEMS[name](name, 256 if is_small else 4096)
