"""The hardware that kernels are compiled for."""

from dataclasses import dataclass
from typing import Literal

from smalti import _native

TARGETS: tuple[str, ...] = tuple(_native.TARGETS)
"""Every GPU target's name, oldest first."""
TPU_TARGETS: tuple[str, ...] = tuple(_native.TPU_TARGETS)
"""Every TPU target's name, oldest first."""


@dataclass(frozen=True)
class Hardware:
    """What a kernel's author may ask of a target. The multiprocessors are its usual card's."""

    compute_capability: tuple[int, int]
    shared_bytes: int
    multiprocessors: int


def default_target() -> str:
    """The target of the first GPU, or `sm_90a` if there is none."""
    return _native.default_target()


def hardware(target: str) -> Hardware:
    """Raises `UsageError` for a name that is no GPU target's."""
    return Hardware(*_native.hardware(target))


def platform_of(target: str) -> Literal["cuda", "tpu"]:
    """JAX's name for the platform whose devices run the target's code."""
    return "tpu" if target in TPU_TARGETS else "cuda"
