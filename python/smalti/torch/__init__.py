"""smalti for PyTorch's users: its kernels as operators."""

from . import _releases

_releases.load("torch")  # First: it explains a missing or unsupported PyTorch.

from ._call import call, register_gradient

__all__ = ["call", "register_gradient"]
