"""A Triton kernel that prints."""

import triton.language as tl

from .jit import triton_jit


@triton_jit
def printing(x: tl.tensor, y: tl.tensor) -> None:
    at = tl.program_id(0) * 32 + tl.arange(0, 32)
    value = tl.load(x + at)
    tl.device_print("x", value)
    tl.store(y + at, -value)
