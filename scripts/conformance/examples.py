"""Runs the examples in a JAX checkout's `mosaic/gpu/examples`, unedited, against their references."""

import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Any

import jax
from jax.experimental.mosaic.gpu import profiler

import smalti
import smalti.jax

from .shims import import_file

Example = tuple[str, str, Callable[[], object]]


def _examples(folder: Path) -> Iterator[Example]:
    """Each with its target. It raises if its kernel differs from its reference."""
    matmul = import_file("matmul", folder / "matmul.py")
    for target, cluster in ("sm_90a", 1), ("sm_90a", 2), ("sm_80", 1):
        verify = partial(matmul.verify, m=256, k=512, n=256, cluster_m=cluster, cluster_n=cluster)
        for transposed in False, True:
            name = f"matmul, clusters of {cluster * cluster}, rhs_transpose={transposed}"
            yield name, target, partial(verify, rhs_transpose=transposed)
    attention = import_file("flash_attention", folder / "flash_attention.py")
    blocks = attention.BlockSizes(q=64, kv=64, stages=2)
    verify = partial(attention.benchmark_and_verify, 1, 256, 512, 2, 1, 64, blocks=blocks)
    for impl, exp in itertools.product(attention.Implementation, attention.ExpImplementation):
        name = f"attention, {impl.name}, {exp.name}"
        yield name, "sm_90a", partial(verify, impl=impl, exp_impl=exp)


def _untimed(function: Callable[..., Any]) -> Callable[..., tuple[Any, float]]:
    """For `profiler.measure`, which needs a GPU."""
    return lambda *args: (jax.block_until_ready(function(*args)), float("nan"))


def run(checkout: Path, verbose: bool) -> None:
    """An example with a fault runs again with checks off. A wrong value raises."""
    vars(profiler)["measure"] = _untimed
    for name, target, example in _examples(checkout / "jax/experimental/mosaic/gpu/examples"):
        try:
            with smalti.jax.use(target):
                example()
            verdict = "passed"
        except jax.errors.JaxRuntimeError as error:
            if not (fault := smalti.Error.find(error)):
                raise
            with smalti.jax.use(target, checks=False):
                example()
            verdict = f"passed with checks off, after {fault.report if verbose else fault.code}"
        print(f"{target:8}{name}: {verdict}")
