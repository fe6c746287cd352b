"""`call` and `register_gradient`. `torch.compile` traces `call`, so it does little itself."""

import os
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.autograd import forward_ad

from smalti._call import KernelChoice
from smalti._errors import error
from smalti._kernel import Compiled, Kernel, Setting
from smalti._simulation import Numerics, _allowances

from . import _gradients
from ._operator import CALL
from ._request import Request, name_of


def _constant[F: Callable[..., Any]](function: F) -> F:
    """As `torch.compiler.assume_constant_result`, which would spend seconds importing the compiler."""
    vars(function)["_dynamo_marked_constant"] = True
    return function


_constant(Kernel._given_to)


@_constant
def _name_from_text(name_or_path: str) -> str:
    return name_of(name_or_path)


def _name(kernel: KernelChoice) -> str:
    if isinstance(kernel, Kernel):
        id(kernel)  # `torch.compile` then compiles again for another kernel.
        return kernel._given_to(name_of)
    if isinstance(kernel, str):
        return _name_from_text(kernel)
    return _name_from_text(os.path.join(os.curdir, os.fspath(kernel)))


@_constant
def _request(name: str, options: dict[str, Any], settings: dict[str, Setting], _: str) -> str:
    given = {key: value for key, value in options.items() if value is not None}
    if "allow" in given:
        given["allow"] = _allowances(given["allow"])
    gradient = _gradients.registered.get(name)
    return str(Request(name, given, settings, gradient.token if gradient else None))


def _fixed(setting: Any) -> Any:
    """PyTorch traces a number that has changed as a symbol. This makes the graph hold for one value."""
    from torch.fx.experimental.symbolic_shapes import guard_scalar

    if isinstance(setting, (tuple, list)):
        return [_fixed(it) for it in setting]
    is_number = isinstance(setting, (int, float, torch.SymInt, torch.SymFloat, torch.SymBool))
    return guard_scalar(setting) if is_number else setting


def call(
    kernel: KernelChoice,
    /,
    *inputs: Tensor,
    target: str | None = None,
    allow_fallback: bool = True,
    checks: bool | None = None,
    numerics: Numerics | None = None,
    keep_going: bool | None = None,
    allow: Iterable[str] | None = None,
    **settings: Setting,
) -> Any:
    """Runs a library kernel, a `.smalti` file or a `Kernel` on tensors, as a PyTorch operator.

    Gives the kernel's one output, or else a tuple of them all. On CUDA tensors it is a launch on the
    current stream, and on CPU ones it runs on the simulator. The inputs don't change: an `inout`
    parameter's new value is an output. Only library kernels have settings.
    """
    for at, tensor in enumerate(inputs):
        if not isinstance(tensor, Tensor):
            message = f"input {at} is a `{type(tensor).__name__}`, and not a tensor"
            raise error("input-mismatch", message, "convert it with `torch.as_tensor`")
        # PyTorch would take the operator's derivative for zero.
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(tensor).tangent is not None:
            message = "a kernel has no derivative in forward mode"
            raise error("bad-arguments", message, "use a backward pass, or detach its inputs")
    options = {
        "target": target,
        "allow_fallback": None if allow_fallback else False,
        "checks": checks,
        "numerics": numerics,
        "keep_going": keep_going,
        "allow": allow,
        "has_no_inputs": None if inputs else True,
    }
    if torch.compiler.is_compiling():
        settings = {key: _fixed(value) for key, value in settings.items()}
    request = _request(_name(kernel), options, settings, _gradients.revision)
    outputs = CALL(request, list(inputs) or [torch.empty(0)])
    return outputs[0] if len(outputs) == 1 else tuple(outputs)


def call_compiled(
    compiled: Compiled, inputs: list[Tensor], anchor: Tensor, simulation: dict[str, Any]
) -> list[Tensor]:
    """For a kernel that another front end has compiled. It runs where `anchor` is."""
    options = simulation | {"target": compiled.target, "has_no_inputs": not inputs}
    request = _request(name_of(compiled), options, {}, _gradients.revision)
    return list(CALL(request, inputs or [anchor.new_empty(0)]))


def register_gradient(kernel: KernelChoice, backward: _gradients.Backward) -> None:
    """Gives a kernel its gradient, or replaces the one that it has.

    `backward(inputs, outputs, *gradients, **settings)` gets the tuples of a call's inputs and
    outputs, and a gradient for each output. It returns a tensor or `None` for each input.
    """
    _gradients.register(_name(kernel), backward)
