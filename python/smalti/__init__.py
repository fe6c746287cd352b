"""Tile kernels for NVIDIA GPUs and TPUs: compiled in milliseconds, and checked on any CPU.

`call` runs a kernel on NumPy arrays. `smalti.jax` runs them, and Pallas kernels, under JAX, and
`smalti.torch` on PyTorch's tensors.
"""

import importlib
from typing import TYPE_CHECKING

from smalti import _native
from smalti._errors import DeviceError, Error, Fault, KernelWarning, Refusal, UsageError
from smalti._targets import TARGETS, TPU_TARGETS, default_target

if TYPE_CHECKING:
    from smalti._call import call, compile
    from smalti._kernel import Compiled, Fallback, Kernel, Param
    from smalti._timing import Estimate, Floor, Load
    from smalti._tuning import Tuned, tune
else:
    # These need NumPy, whose import would slow the command and every run of pytest.
    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'smalti' has no attribute '{name}'")
        names = ("_kernel", "_timing", "_call", "_tuning")
        modules = (importlib.import_module(f"smalti.{module}") for module in names)
        return next(vars(module)[name] for module in modules if name in vars(module))

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})


__version__ = _native.VERSION

__all__ = [
    "TARGETS",
    "TPU_TARGETS",
    "Compiled",
    "DeviceError",
    "Error",
    "Estimate",
    "Fallback",
    "Fault",
    "Floor",
    "Kernel",
    "KernelWarning",
    "Load",
    "Param",
    "Refusal",
    "Tuned",
    "UsageError",
    "call",
    "compile",
    "default_target",
    "tune",
]
