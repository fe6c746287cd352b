"""smalti for PyTorch's users: its kernels as operators, and their Triton kernels on the simulator."""

from . import _releases

_releases.load("torch")  # First: it explains a missing or unsupported PyTorch.

from ._call import call, register_gradient
from ._install import install, use

__all__ = ["call", "install", "register_gradient", "use"]
