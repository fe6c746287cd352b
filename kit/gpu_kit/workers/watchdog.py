"""Tells a kernel's hang or fault from slow imports, compilers and references, and from their errors."""

import math
import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager

from .serve import Fault, reply


def give_up(seconds: float) -> None:
    """The main thread is stuck in the driver, where no exception can reach it."""
    summary = f"the GPU didn't finish in {seconds:g} s"
    reply({"status": "hang", "summary": summary, "restart": True})
    os._exit(1)


@contextmanager
def executing(may_hang: bool = True) -> Iterator[None]:
    """For a block that only runs compiled kernels. smalti's own limit doesn't apply to XLA's waits."""
    seconds = float(os.environ.get("SMALTI_GPU_TIMEOUT") or math.inf)
    timer = threading.Timer(seconds, give_up, [seconds])
    if may_hang and seconds < threading.TIMEOUT_MAX:
        timer.start()
    try:
        yield
    except (RuntimeError, ValueError) as error:  # JAX raises either for a kernel that fails.
        raise Fault(f"{type(error).__name__}: {error}") from error
    finally:
        timer.cancel()
