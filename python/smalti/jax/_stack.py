"""Room on CPython's stack of frames.

CPython keeps frames in chunks of 16 KiB. It maps a chunk when a call needs one, and unmaps it when
that call returns. So a loop that happens to run at the end of a chunk pays for two system calls and a
page fault on each call that it makes. The translator recurses across several ends, and at an unlucky
depth that doubled its time.
"""

from collections.abc import Callable


def call_with_room[T](function: Callable[[], T]) -> T:
    """Calls it at the start of 64 KiB of free stack, which is some 400 frames."""
    return function()


# This frame is just over 64 KiB, so it gets a chunk of 128. The pages that it skips are never touched.
call_with_room.__code__ = call_with_room.__code__.replace(co_stacksize=8192)
