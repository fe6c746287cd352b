"""Kernels that print, with their text from Python's formatting."""

from dataclasses import replace

import numpy as np

from ..arrays import integers, normal
from ..case import Case, given, result
from ..cuda_kernel import with_twins
from ..kernels import printing
from ..triton_kernel import Triton
from .cuda_threads import answer, cuda


def _cuda_line(at: int, value: int) -> str:
    start = f"{at:2}: {'abcdef'[at]} {value:+6} {value / 8:<8.2f}|{value << 33} {value % 2**32:#x}"
    return f"{start} {value * 1e100:e} {value / 1024:g} {'odd' if at % 2 else 'even'} %\n"


def cases() -> list[Case]:
    x = integers("x", "i32", 6, low=-1000, high=1000)
    # CUDA's `printf` returns the number of its arguments.
    case = cuda("printing", "printing", 3, given("x", x), answer(np.full(6, 9)), blocks=2)
    text = "".join(_cuda_line(at, int(value)) for at, value in enumerate(x))
    from_cuda = with_twins(replace(case, printed=text), assertion_fails="fault")

    x = normal("x", "f32", 64)
    lines = [f"pid ({n // 32}, 0, 0) idx ({n % 32:2}) x: {value:f}\n" for n, value in enumerate(x)]
    kernel, buffers = Triton(printing.printing, 80, warps=1), [given("x", x), result("y", -x)]
    from_triton = Case("triton_printing_sm80", kernel, buffers, [2], printed="".join(lines))
    return [*from_cuda, from_triton]
