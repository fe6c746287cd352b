"""Operands of matrix products, shared between cases."""

from ..arrays import cast, integers, product
from ..case import Buffer, given, result


def operands(
    m: int, n: int, k: int, dtype: str, out: str, a_major: str = "k", b_major: str = "n"
) -> tuple[Buffer, Buffer, Buffer]:
    """`a`, `b` and their exact product. Each operand's contiguous dimension is named."""
    a, b = integers("a", dtype, m, k), integers("b", dtype, k, n)
    return (
        given("a", a if a_major == "k" else cast(a.T, dtype)),
        given("b", b if b_major == "n" else cast(b.T, dtype)),
        result("c", product(a, b, out)),
    )
