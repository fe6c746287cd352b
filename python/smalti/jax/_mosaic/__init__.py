"""Programs written for Mosaic GPU itself. Mosaic's Python makes its lane-level MLIR as usual, and
smalti compiles that in place of LLVM.

`call` turns a module into a kernel's call. The rest act while Mosaic traces: `tracing` keeps the
user's lines, `regions` refuses misused primitives, and `transforms` completes a user's transform.
"""

from . import call, tracing, transforms


def register() -> None:
    call.register()
    tracing.register()
    transforms.register()
