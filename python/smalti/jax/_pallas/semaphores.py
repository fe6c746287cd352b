"""Regular semaphores. A GPU's are words of global memory, and a TPU's are its own kind of memory."""

from typing import Any

from .. import _internals
from .._internals import Equation
from . import memory, mesh, views
from .translator import Translator, rule
from .values import Ref, Unsupported, Value, tile


def _semaphore(t: Translator, ref: Ref, transforms: Any) -> Ref:
    if ref.space == "semaphore":
        raise Unsupported("this use of a DMA's own semaphore", "wait for the DMA itself")
    return memory.stored_to(t, views.view(t, ref, transforms))


@rule("get_barrier_semaphore")
def _barrier(t: Translator, equation: Equation) -> Ref:
    mesh.require(t, "a barrier semaphore")
    t.barrier_tags.add(equation.params.get("tag"))
    return Ref(t.named(t.ir.barrier_semaphore(), "barrier"), "i32", (), "regular semaphore")


@rule("semaphore_signal")
def _signal(t: Translator, equation: Equation, *leaves: Any) -> None:
    ref, transforms, amount, device, core = equation.params["args_tree"].unflatten(leaves)
    to = None
    if device is not None or core is not None:
        to = mesh.destination(t, device, equation.params["device_id_type"], core)
    t.ir.signal(_semaphore(t, ref, transforms), t.index(amount), on=to)


@rule("semaphore_signal_parallel")
def _signal_all(t: Translator, equation: Equation, *leaves: Any) -> None:
    signals = zip(*equation.params["args_tree"].unflatten(leaves), strict=True)
    for ref, transforms, amount, device in signals:
        if device is not None:
            raise Unsupported("a signal to another device", "exchange data between kernels instead")
        t.ir.signal(_semaphore(t, ref, transforms), t.index(amount))


@rule("semaphore_wait")
def _wait(t: Translator, equation: Equation, *leaves: Any) -> None:
    ref, transforms, amount, decrement = _internals.semaphore_wait(equation, leaves)
    takes = decrement.known if isinstance(decrement, Value) else decrement
    if takes is None:
        raise Unsupported("a `decrement` that is known only at run time", "branch on it")
    t.ir.wait_signal(_semaphore(t, ref, transforms), t.index(amount), keep=not takes)


@rule("semaphore_read")
def _read(t: Translator, equation: Equation, *leaves: Any) -> Value:
    ref = _semaphore(t, *equation.params["args_tree"].unflatten(leaves))
    held = t.ir.fetch("add", ref, 0) if ref.space == "global" else t.ir.read_semaphore(ref)
    return tile(held, "i32")
