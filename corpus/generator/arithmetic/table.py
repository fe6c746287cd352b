"""Turns a list of instructions into a case: a row of results for each, a column per thread."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from ..case import Argument, Case, given, result
from ..cuda_kernel import Cuda
from .operands import LANES, OPERANDS, Operands

_REGISTERS = {16: ("u16", "h"), 32: ("u32", "r"), 64: ("u64", "l")}


@dataclass(frozen=True)
class Bits:
    """A result of which the manual fixes only the bits in `known`, as with a NaN."""

    value: int
    known: int = -1


@dataclass(frozen=True)
class Instruction:
    # An opcode, or a whole inline-assembly template with the result in `%0`.
    text: str
    width: int
    # A key of `OPERANDS` for each operand.
    operands: Sequence[str]
    evaluate: Callable[..., int | Bits]

    def statement(self, row: int) -> str:
        numbers = ", ".join(f"%{n}" for n in range(len(self.operands) + 1))
        template = self.text if "%" in self.text else f"{self.text} {numbers};"
        inputs = ", ".join(
            f'"{_REGISTERS[OPERANDS[kind].width][1]}"({kind}_{position})'
            for position, kind in enumerate(self.operands)
        )
        c_type, constraint = _REGISTERS[self.width]
        stores = f"PUT({row}, d);" + (f" PUT({row + 1}, d >> 32);" if self.width == 64 else "")
        return f'{{ {c_type} d; asm("{template}" : "=&{constraint}"(d) : {inputs}); {stores} }}'

    def rows(self) -> list[list[Bits]]:
        columns = [OPERANDS[kind].values[position] for position, kind in enumerate(self.operands)]
        results = [self.evaluate(*values) for values in zip(*columns, strict=True)]
        words = [r if isinstance(r, Bits) else Bits(r) for r in results]
        mask = (1 << min(self.width, 32)) - 1
        return [
            [Bits((w.value & w.known) >> at & mask, (w.known >> at | ~mask) % 2**32) for w in words]
            for at in range(0, self.width, 32)
        ]


def _source(name: str, kinds: dict[str, Operands], statements: list[str], masked: bool) -> str:
    types = {kind: _REGISTERS[operands.width][0] for kind, operands in kinds.items()}
    parameters = "".join(f"const {c_type}* {kind}, " for kind, c_type in types.items())
    at = f"[row * {LANES} + threadIdx.x]"
    lines = [
        '#include "common.cuh"',
        f"#define PUT(row, d) y{at} = u32(d)" + (f" & known{at}" if masked else ""),
        f"KERNEL {name}({parameters}{'const u32* known, ' if masked else ''}u32* y) {{",
        *(
            f"{c_type} {kind}_{row} = {kind}[{row * LANES} + threadIdx.x];"
            for kind, c_type in types.items()
            for row in range(len(kinds[kind].values))
        ),
        *statements,
        "}",
    ]
    return "\n".join(lines)


def table_case(name: str, target: str, instructions: Sequence[Instruction]) -> Case:
    rows: list[list[Bits]] = []
    statements = []
    for instruction in instructions:
        statements.append(instruction.statement(len(rows)))
        rows += instruction.rows()
    kinds = {kind: OPERANDS[kind] for each in instructions for kind in each.operands}
    arguments: list[Argument] = [given(kind, operands.array()) for kind, operands in kinds.items()]
    known = np.array([[word.known for word in row] for row in rows], np.uint32)
    masked = bool((~known).any())
    if masked:
        arguments.append(given("known", known))
    arguments.append(result("y", np.array([[w.value for w in row] for row in rows], np.uint32)))
    kernel = Cuda(
        f"{name}.cu", name, target, [LANES], text=_source(name, kinds, statements, masked)
    )
    return Case(f"cuda_{name}_{target.replace('_', '').removesuffix('a')}", kernel, arguments)
