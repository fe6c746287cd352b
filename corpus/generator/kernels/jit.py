"""Triton's decorators, with types."""

from collections.abc import Callable
from typing import Any

import triton
from triton.experimental import gluon

triton_jit: Callable[[Callable[..., Any]], Any] = triton.jit
gluon_jit: Callable[[Callable[..., Any]], Any] = gluon.jit
