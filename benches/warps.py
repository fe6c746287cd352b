"""Finds which warps of a block run a loop, from PTX alone.

It follows the first lane of each warp through the branches that its index decides, and takes both
ways at any other. So it may count a warp that never comes, but it misses none.
"""

import operator
import re
from collections.abc import Callable

_OPERATIONS: dict[str, Callable[..., int]] = {
    "mov": lambda x: x,
    "cvt": lambda x: x,
    "shfl.sync.idx": lambda x, lane, *_: x,
    "not.pred": operator.not_,
    "add": operator.add,
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "shl": operator.lshift,
    "shr": operator.rshift,
    "selp": lambda x, y, holds: x if holds else y,
    **{f"setp.{name}": getattr(operator, name) for name in ("eq", "ne", "lt", "le", "gt", "ge")},
}


def in_loop_with(ptx: str, *opcodes: str) -> int:
    """How many warps reach an instruction with one of these opcodes that is in a loop."""
    body = re.sub(r"//.*|\.loc\s.*", "", ptx[ptx.index(".entry") :])
    lines = [
        line.strip(" \t\n{}")
        for line in re.sub(r"(?m)(^|;)\s*([$\w]+:)(?!:)", r"\1\2;", body).split(";")
    ]
    jumps = {at: _target(lines, at) for at, line in enumerate(lines) if re.search(r"\bbra\b", line)}
    wanted = {
        at
        for at, line in enumerate(lines)
        if any(opcode in line for opcode in opcodes)
        and any(start <= at <= end for end, start in jumps.items())
    }
    [sides] = re.findall(r"\.(?:reqntid|maxntid) ([\d, ]+)", ptx)
    count = int(sides.split(",")[0]) // 32
    return sum(bool(_reached(lines, jumps, 32 * warp) & wanted) for warp in range(count))


def _target(lines: list[str], at: int) -> int:
    """Inline PTX repeats its labels, so it is the nearest."""
    label = lines[at].split()[-1] + ":"
    return min((to for to, line in enumerate(lines) if line == label), key=lambda to: abs(to - at))


def _reached(lines: list[str], jumps: dict[int, int], lane: int) -> set[int]:
    known = _constants(lines, lane)
    reached: set[int] = set()
    work = [0]
    while work:
        at = work.pop()
        if at in reached or at == len(lines):
            continue
        reached.add(at)
        runs: bool | None = True
        if guard := re.match(r"@(!?)(\S+)", lines[at]):
            runs = bool(known[guard[2]]) != bool(guard[1]) if guard[2] in known else None
        if at in jumps and runs is not False:
            work.append(jumps[at])
        if not (runs and (at in jumps or re.search(r"\b(ret|exit)$", lines[at]))):
            work.append(at + 1)
    return reached


def _constants(lines: list[str], lane: int) -> dict[str, int]:
    """The registers that are written once, from constants and the lane's index."""
    parsed = [re.sub(r"^@\S+\s+", "", line).split(None, 1) for line in lines]
    writes = [(it[0], re.split(r"\s*,\s*", it[1])) for it in parsed if len(it) == 2]
    targets = [operands[0].split("|")[0] for _, operands in writes]
    known = {"%tid.x": lane, "%tid.y": 0, "%tid.z": 0}
    for (opcode, (_, *sources)), target in zip(writes, targets, strict=True):
        name = next((name for name in _OPERATIONS if opcode.startswith(name + ".")), opcode)
        values = [int(x, 0) if re.fullmatch(r"-?\d+|0x\w+", x) else known.get(x) for x in sources]
        is_plain = name in _OPERATIONS and ".f" not in opcode and None not in values
        if is_plain and targets.count(target) == 1:
            known[target] = int(_OPERATIONS[name](*values))
    return known
