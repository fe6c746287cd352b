"""The releases of PyTorch and Triton that smalti is tested on.

To add a pair, put it in both lists and mend what `scripts/torch-newest` finds. The last pair is also in
scripts/requirements-torch.txt, and the extras in pyproject.toml run from the first to the last.
"""

import re
import warnings
from importlib import import_module
from types import ModuleType

# Each PyTorch, and below it the Triton that it depends on.
TORCH = ("2.11.0", "2.16.0")
TRITON = ("3.6.0", "3.9.0")

_PACKAGES = {"torch": ("PyTorch", TORCH), "triton": ("Triton", TRITON)}


def numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


def check(package: str, version: str) -> None:
    """Warns of an untested release among the tested series, and refuses any other."""
    name, releases = _PACKAGES[package]
    # A build for one CUDA, such as 2.11.0+cu130, is the same release.
    if version.partition("+")[0] in releases:
        return
    tested = f"{', '.join(releases[:-1])} and {releases[-1]}"
    problem = f"smalti.torch is tested on {name} {tested}, but this is {name} {version}"
    advice = f"Run `pip install {package}=={releases[-1]}`."
    found = numbers(version)
    if found[:2] < numbers(releases[0])[:2] or found[:2] > numbers(releases[-1])[:2]:
        raise ImportError(f"{problem}, which may differ inside. {advice}", name=__name__)
    warnings.warn(f"{problem}. If something fails, {advice[0].lower()}{advice[1:]}", stacklevel=2)


def load(package: str) -> ModuleType:
    """Imports `torch` or `triton`, and checks its release."""
    try:
        module = import_module(package)
    except ModuleNotFoundError as missing:
        if missing.name != package:
            raise
        name, releases = _PACKAGES[package]
        message = f"smalti.torch needs {name}. Run `pip install {package}=={releases[-1]}`."
        raise ModuleNotFoundError(message, name=package) from None
    check(package, str(module.__version__))
    return module
