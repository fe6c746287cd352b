"""Mosaic's profiler copies out its whole buffer, however little it has filled. So that starts as zeros."""

from typing import Any

from .. import _options
from .._internals import ir, memref, mosaic_profiler, mosaic_utils


def register() -> None:
    stock = mosaic_profiler.OnDeviceProfiler.__init__

    def start(self: Any, *args: Any, **kwargs: Any) -> None:
        stock(self, *args, **kwargs)
        if _options.current() is None:
            return
        with self._profiler_ctx() as ctx, mosaic_utils.when(ctx.is_profiling_thread):
            zero = mosaic_utils.c(0, ctx.smem_buffer.type.element_type)
            entries = mosaic_utils.c(self.entries_per_wg, ir.IndexType.get())
            mosaic_utils.fori(entries, None)(lambda at, _: _clear(zero, ctx.smem_buffer, at))

    mosaic_profiler.OnDeviceProfiler.__init__ = start


def _clear(zero: Any, buffer: Any, at: Any) -> None:
    memref.store(zero, buffer, [at])
