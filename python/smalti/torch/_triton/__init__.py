"""Sends Triton's kernels to the simulator, and lets PyTorch's CPU stand in for the GPU.

| Module | Its job |
|---|---|
| `internals` | PyTorch's and Triton's private names, and the differences between their releases |
| `patches` | How each hook is undone |
| `cuda`, `autocast` | `torch.cuda`'s queries, streams and events, and each device's mixed precision |
| `storages`, `mode` | Which tensors count as on the GPU, and the `TorchFunctionMode` that keeps track |
| `reentry` | Enters that mode again in autograd, custom operators and new threads |
| `driver`, `compiler` | A Triton driver with no GPU, and compiling as far as PTX |
| `launcher`, `arguments`, `tables` | One launch, its parameters, and the tensors that it reaches through pointers |
| `autotuning` | Triton's autotuner |
| `graphs`, `inductor` | `torch.compile`: the devices in what Dynamo traces, and the kernels that Inductor writes |
"""

from . import internals  # First: it explains a missing or unsupported Triton.

# isort: split

import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from smalti._errors import error

from .. import _options
from .._options import Options
from . import autocast, autotuning, compiler, cuda, driver, graphs, inductor, mode, reentry
from .patches import Patches

__all__ = ["Options", "in_force", "internals"]

_PARTS = cuda, autocast, mode, reentry, driver, compiler, autotuning, graphs, inductor

_lock = threading.Lock()
_hooks = ExitStack()


@contextmanager
def in_force(chosen: Options) -> Iterator[None]:
    """The hooks are in place while any options are in force."""
    if internals.is_interpreting():
        message = "with `TRITON_INTERPRET` set, Triton's kernels would never reach the simulator"
        raise error("bad-arguments", message, "unset it")
    with _lock:
        if not _options.stack:
            with Patches() as patches:
                for part in _PARTS:
                    part.hook(patches)
                _hooks.push(patches.pop_all())
        _options.stack.append(chosen)
        inductor.follow(chosen)
    try:
        with mode.entered(), inductor.configured():
            yield
    finally:
        with _lock:
            _options.stack.remove(chosen)
            if _options.stack:
                inductor.follow(_options.stack[-1])
            else:
                _hooks.close()
