"""Tile kernels for NVIDIA GPUs: compiled in milliseconds, and checked on any CPU.

`call` runs a kernel on NumPy arrays. `smalti.jax` runs them, and Pallas kernels, under JAX.
"""

from smalti import _native
from smalti._call import call, compile
from smalti._errors import DeviceError, Error, Fault, Refusal, UsageError
from smalti._kernel import Compiled, Fallback, Kernel, Param
from smalti._targets import TARGETS, default_target

__version__ = _native.VERSION

__all__ = [
    "TARGETS",
    "Compiled",
    "DeviceError",
    "Error",
    "Fallback",
    "Fault",
    "Kernel",
    "Param",
    "Refusal",
    "UsageError",
    "call",
    "compile",
    "default_target",
]
