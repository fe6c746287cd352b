"""Checks JAX's version, before anything that depends on its internals is imported."""

import warnings

TESTED = ("0.12.1",)
_ADVICE = f"Run `pip install jax=={TESTED[-1]}`, which needs Python 3.12 or later."


def check(version: str) -> None:
    """Refuses another series of JAX, and warns of an untested release in a tested one."""
    if version in TESTED:
        return
    problem = f"smalti.jax is tested with JAX {' and '.join(TESTED)}, but this is JAX {version}"
    if version.split(".")[:2] not in [tested.split(".")[:2] for tested in TESTED]:
        raise ImportError(f"{problem}, whose Pallas differs inside. {_ADVICE}")
    warnings.warn(f"{problem}, so kernels may fail to translate. {_ADVICE}", stacklevel=2)


def _installed() -> str:
    try:
        import jax
    except ModuleNotFoundError as error:
        if error.name != "jax":
            raise
        raise ModuleNotFoundError(f"smalti.jax needs JAX. {_ADVICE}", name="jax") from None
    return str(jax.__version__)


check(_installed())
