"""Turns a Pallas kernel into a call of smalti's code, when JAX lowers it."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NoReturn

import jax

import smalti
from smalti._errors import error
from smalti._kernel import Fallback
from smalti._simulation import Simulation

from . import _ffi, _hooks, _internals, _options, _tpu_call
from ._tpu_call import Requests

_collected: ContextVar[list[smalti.Compiled] | None] = ContextVar("collected", default=None)


class _Translated(smalti.Compiled):
    """A Pallas kernel, whose translation may have taken fallbacks before the compiler's."""

    def __init__(self, compiled: smalti.Compiled, fallbacks: Sequence[Fallback]) -> None:
        super().__init__(compiled.kernel, compiled.target, compiled._native)
        self._fallbacks = tuple(fallbacks)

    @property
    def fallbacks(self) -> tuple[Fallback, ...]:
        return self._fallbacks + super().fallbacks


def register() -> None:
    _hooks.lower_kernels_with(_replacement)


@contextmanager
def collecting() -> Iterator[list[smalti.Compiled]]:
    """Lists the kernels that are compiled within the block."""
    kernels: list[smalti.Compiled] = []
    token = _collected.set(kernels)
    try:
        yield kernels
    finally:
        _collected.reset(token)


def launch(
    compiled: smalti.Compiled,
    arrays: Sequence[Any],
    simulation: Simulation,
    requests: Requests | None = None,
) -> list[jax.Array]:
    """Applies a kernel to arrays or tracers."""
    if (kernels := _collected.get()) is not None:
        kernels.append(compiled)
    return _ffi.call_compiled(compiled, arrays, simulation=simulation, requests=requests)


def _replacement(primitive: Any, params: dict[str, Any], platform: str) -> _hooks.Traceable | None:
    options = _options.current()
    if options is None or params["interpret"]:
        return None
    if platform not in ("cpu", options.platform):
        raise error(
            "bad-arguments",
            f"a kernel for {options.target} can't run on JAX's {platform} platform",
            "pass the `target` of the device, or set JAX_PLATFORMS=cpu to check the kernel there",
        )
    if options.lowering == "mosaic":
        _leave_to_mosaic(primitive, '`lowering="mosaic"`', _internals.kernel_place(params))
    from . import _pallas  # Only programs with Pallas kernels pay for loading the translator.

    traits = {"cuda": _pallas.GPU, "tpu": _pallas.TPU}[options.platform]
    choices = _pallas.Choices(traits, platform == "cpu" and not options.simulation.checks)
    requests = Requests.of(params)

    def launch_kernel(
        kernel: smalti.Kernel,
        arrays: list[jax.Array],
        place: _pallas.Place,
        fallbacks: Sequence[Fallback],
    ) -> list[jax.Array]:
        compiled = _Translated(kernel.compile(options.target), fallbacks)
        if options.platform == "tpu":
            _tpu_call.check_vmem(compiled, requests, place)
        return launch(compiled, arrays, options.simulation_of(compiled), requests)

    def kernel(*args: jax.Array) -> list[jax.Array]:
        try:
            return _pallas.call(primitive, list(args), params, launch_kernel, choices)
        except smalti.Refusal:
            # Looking for it beforehand would cost every kernel a walk.
            if options.platform == "tpu" or not (inline := _internals.inline_mgpu_in(params)):
                raise
        _leave_to_mosaic(primitive, "`inline_mgpu`", _internals.place_of(inline))

    return kernel


def _leave_to_mosaic(primitive: Any, why: str, place: tuple[str, int] | None) -> NoReturn:
    if primitive is _internals.mpmd_map_p:
        raise _hooks.LeftToMosaic
    message = f"{why} needs Mosaic GPU's own lowering, which takes no `pallas_call`"
    raise error("unsupported-pallas", message, "use `plgpu.kernel`", place)
