"""smalti for PyTorch's users."""

from smalti.torch import _releases

_releases.load("torch")
