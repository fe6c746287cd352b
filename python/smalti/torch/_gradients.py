"""The operator's backward pass: the library's gradients, the user's, and the error for any other."""

import uuid
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor

from smalti._errors import error

from ._plans import TRANSPOSES, is_set
from ._request import Request

type Backward = Callable[..., Tensor | Sequence[Tensor | None] | None]
type Gradients = list[Tensor | None]

RMSNORM_EPS = 1e-6


@dataclass(frozen=True)
class Registered:
    backward: Backward
    token: str


registered: dict[str, Registered] = {}
"""By the kernel's name in a request."""
revision = ""
"""`torch.compile` sees `call` read this, and so compiles again when it changes."""


def register(name: str, backward: Backward) -> None:
    global revision
    revision = uuid.uuid4().hex
    registered[name] = Registered(backward, revision)


def setup_context(ctx: Any, inputs: tuple[str, list[Tensor]], output: list[Tensor]) -> None:
    """Saves only what the gradient reads, since a saved tensor stays in memory and mustn't change."""
    ctx.request, tensors = Request.parse(inputs[0]), inputs[1]
    ctx.own = registered.get(ctx.request.kernel)
    ctx.types = [(it.shape, it.dtype) for it in tensors]
    if ctx.own:
        ctx.save_for_backward(*tensors, *output)
    elif ctx.request.kernel in _LIBRARY:
        ctx.save_for_backward(*(output if ctx.request.kernel == "softmax" else tensors))


def backward(ctx: Any, gradients: list[Tensor]) -> tuple[None, Gradients]:
    request, wanted = ctx.request, ctx.needs_input_grad[1]
    if ctx.own:
        return None, _by_user(ctx, gradients)
    if rule := _LIBRARY.get(request.kernel):
        return None, rule(request, wanted, *gradients, *ctx.saved_tensors)
    # `torch.compile` traces a backward pass that may never run, so the error waits until it does.
    given = [it for it in gradients if it is not None and it.is_floating_point()]
    return None, [
        torch.ops.smalti.no_gradient(request.title, given, shape, dtype) if is_wanted else None
        for is_wanted, (shape, dtype) in zip(wanted, ctx.types, strict=True)
    ]


def refuse(name: str, *_: object) -> Tensor:
    raise error(
        "bad-arguments",
        f"a backward pass reached the kernel `{name}`, which has no gradient",
        "give it one with `smalti.torch.register_gradient`, or pass it detached tensors",
    )


def _by_user(ctx: Any, gradients: list[Tensor]) -> Gradients:
    saved, count = ctx.saved_tensors, len(ctx.types)
    found = ctx.own.backward(saved[:count], saved[count:], *gradients, **ctx.request.settings)
    found = list(found) if isinstance(found, Sequence) else [found]
    if len(found) != count:
        raise error(
            "bad-arguments",
            f"`{ctx.request.title}` has {count} inputs, but its gradient gave {len(found)} results",
            "return a tensor or `None` for each input",
        )
    return found


def _matmul(request: Request, wanted: list[bool], dc: Tensor, a: Tensor, b: Tensor) -> Gradients:
    # The caller's tiles were for another shape. Transposed views cost no copy.
    plain = str(Request("matmul", request.options))

    def product(x: Tensor, y: Tensor) -> Tensor:
        return torch.ops.smalti.call(plain, [x, y])[0]

    turns_a, turns_b = (is_set(request, it) for it in TRANSPOSES)
    a, b = a.mT if turns_a else a, b.mT if turns_b else b
    da = (product(b, dc.mT) if turns_a else product(dc, b.mT)) if wanted[0] else None
    db = (product(dc.mT, a) if turns_b else product(a.mT, dc)) if wanted[1] else None
    return [da, db]


def _softmax(request: Request, wanted: list[bool], dy: Tensor, y: Tensor) -> Gradients:
    weighted = dy.float() * y.float()
    return [(weighted - y.float() * weighted.sum(-1, keepdim=True)).to(y.dtype)]


def _rmsnorm(request: Request, wanted: list[bool], dy: Tensor, x: Tensor, w: Tensor) -> Gradients:
    eps: Any = request.settings.get("eps", RMSNORM_EPS)
    scale = torch.rsqrt(x.float().square().mean(-1, keepdim=True) + float(eps))
    unit, d_unit = x.float() * scale, dy.float() * w.float()
    dx = scale * (d_unit - unit * (d_unit * unit).mean(-1, keepdim=True)) if wanted[0] else None
    dw = (dy.float() * unit).sum_to_size(w.shape) if wanted[1] else None
    return [None if it is None else it.to(x.dtype) for it in (dx, dw)]


_LIBRARY: dict[str, Callable[..., Gradients]] = {
    "matmul": _matmul,
    "softmax": _softmax,
    "rmsnorm": _rmsnorm,
}
