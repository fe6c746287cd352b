"""A TPU's copies, which count their bytes on semaphores."""

from typing import Any

from .._internals import Equation
from . import memory, views
from .translator import Translator, rule
from .values import Unsupported


@rule("dma_start", "dma_wait")
def _dma(t: Translator, equation: Equation, *leaves: Any) -> None:
    source, target, semaphore, sent, device = equation.params["tree"].unflatten(leaves)
    if device is not None or sent is not None:
        raise Unsupported("a DMA to another device or core", "exchange data between kernels")
    if equation.params.get("add"):
        raise Unsupported("a DMA that adds", "copy into VMEM, and add there")
    if semaphore is None:
        raise Unsupported("a DMA with no semaphore", "pass a `pltpu.SemaphoreType.DMA`")
    source, target, semaphore = (
        memory.plain(views.resolved(t, ref)) for ref in (source, target, semaphore)
    )
    if equation.primitive.name == "dma_start":
        source, target = memory.kept_in_view(t, source), memory.kept_in_view(t, target)
        t.ir.dma(source, memory.written(target), semaphore)
    else:
        t.ir.wait_dma(source, target, semaphore)
