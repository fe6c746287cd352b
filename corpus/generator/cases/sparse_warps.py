"""Inline PTX: sparse `mma` and `wgmma`, and `mma` on narrow floats, with and without scales."""

from collections.abc import Iterator
from dataclasses import dataclass, field, replace

import numpy as np

from .. import images
from ..arrays import Array, integers
from ..case import Case, given, result
from ..cuda_kernel import Cuda
from ..images import Form, Problem
from ..narrow import BITS, in_bytes, pack, padded


def _list(first: int, count: int) -> str:
    return "{" + ", ".join(f"%{first + index}" for index in range(count)) + "}"


@dataclass
class Steps:
    """A kernel that runs instructions in turn, each on registers of its own."""

    lines: list[str] = field(default_factory=list)
    inputs: list[Array] = field(default_factory=list)
    outputs: list[Array] = field(default_factory=list)
    image: list[Array] = field(default_factory=list)

    def stage(self, words: Array, descriptor: int) -> str:
        """Adds to shared memory, and gives the operand that describes the addition."""
        start = sum(map(len, self.image)) // 4
        self.image.append(np.pad(words, (0, -len(words) % 256)))
        return f'"l"(start + {descriptor + start:#x}ull)'

    def add(self, ptx: str, registers: list[Array], expected: Array, *more: str) -> None:
        """The first of the registers are also the results."""
        self.inputs += registers
        self.outputs.append(expected)
        count, results = sum(map(len, registers)), len(expected)
        changed = ", ".join(f'"+r"(r[{index}])' for index in range(results))
        read = ", ".join([*(f'"r"(r[{index}])' for index in range(results, count)), *more])
        self.lines.append(
            f'{{ u32 r[{count}]; take(x, r); asm volatile("{ptx}" : {changed} : {read} : "memory");'
            f" give(y, (u32(&)[{results}])r); }}"
        )

    def case(self, name: str, sm: str) -> Case:
        x, y = np.concatenate(self.inputs), np.concatenate(self.outputs)
        image = np.concatenate(self.image or [np.zeros(1, np.uint32)])
        start = f"u64 start = stage<{len(image)}>(image);" if self.image else ""
        head = f"KERNEL {name}(const u32* x, const u32* image, u32* y) {{ {start}"
        text = "\n".join(['#include "images.cuh"', head, *self.lines, "}\n"])
        kernel = Cuda(f"{name}.cu", name, f"sm_{sm}", [x.shape[1]], text=text)
        buffers = [given("x", x), given("image", image), result("y", y)]
        return Case(f"cuda_{name}_sm{sm.removesuffix('a')}", kernel, buffers)


def _bytes(codes: Array, ptx_type: str, form: Form) -> Array:
    return in_bytes(codes, ptx_type) if form.is_padded else pack(codes, form.bits)


def _mma(steps: Steps, form: Form, row_bytes: int = 32, rising: bool = True) -> None:
    """Each step takes other selectors than the one before."""
    k, turn = form.depth(row_bytes), len(steps.lines) + 1
    problem, c = Problem(form, 16, 8, k, rising), integers("c", "f64", 16, 8)
    registers = [
        images.sum_fragment(c, form.d),
        images.factor_fragment(_bytes(problem.a, form.a, form)),
        images.factor_fragment(_bytes(problem.b, form.b, form)),
    ]
    ends = np.cumsum([0, *map(len, registers)])
    d, a, b = (_list(ends[index], len(it)) for index, it in enumerate(registers))
    operands, opcode = [d, a, b, d], "mma"
    if form.is_sparse:
        opcode += ".sp::ordered_metadata" if rising else ".sp"
        selector = turn % (8 // problem.metadata.shape[1])
        operands += [f"%{sum(map(len, registers))}", str(selector)]
        registers.append(images.metadata_fragment(problem.metadata, form.bits, selector))
    opcode += f".sync.aligned.m16n8k{k}.row.col" + f".kind::{form.kind}" * bool(form.kind)
    types = f".{form.d}.{form.a}.{form.b}.{form.d}"
    if form.scales:
        opcode += f".block_scale.scale_vec::{form.scales}X"
        types += f".{form.scale_type}"
        for index, codes in enumerate([problem.a_scales, problem.b_scales]):
            byte, thread = (turn + index) * form.scales % 4, turn % (32 // len(codes))
            operands += [f"%{sum(map(len, registers))}", f"{{{byte}, {thread}}}"]
            registers.append(images.scale_fragment(codes, byte, thread))
    expected = images.sum_fragment(problem.product + c, form.d)
    steps.add(f"{opcode}{types} {', '.join(operands)};", registers, expected)


def _sparse(a: str, b: str = "", d: str = "f32") -> Form:
    return Form(a, b or a, "s32" if a[0] in "su" else d, is_sparse=True)


def _sparse_mma() -> Iterator[Case]:
    steps = Steps()
    floats = [_sparse("f16"), _sparse("f16", d="f16"), _sparse("bf16"), _sparse("tf32")]
    for row_bytes in [16, 32]:
        for rising in [False, True]:
            for form in [*floats, _sparse("s8", "u8"), _sparse("u4", "s4"), _sparse("u8", "s8")]:
                _mma(steps, form, row_bytes, rising)
    _mma(steps, _sparse("e4m3", "e5m2"))
    case = steps.case("mma_sparse", "89")
    yield case
    twin = Steps()
    _mma(twin, _sparse("f16"), rising=False)
    twin.lines[0] = twin.lines[0].replace("mma.sp.", "mma.sp::ordered_metadata.")
    yield replace(twin.case("mma_sparse", "80"), name="fault_metadata_out_of_order", fault="fault")


def _narrow_mma() -> Iterator[Case]:
    pairs = [("e2m1", "e4m3"), ("e3m2", "e2m3"), ("e2m3", "e2m1"), ("e5m2", "e3m2")]
    forms = [Form(a, b, kind="f8f6f4") for a, b in pairs] + [Form("e2m1", "e2m1", "f16", "f8f6f4")]
    forms += [Form(a, b, kind="mxf8f6f4", scale_type="ue8m0", scales=1) for a, b in pairs]
    for kind, scale_type, count in [
        ("mxf4", "ue8m0", 2),
        ("mxf4nvf4", "ue8m0", 2),
        ("mxf4nvf4", "ue4m3", 4),
    ]:
        forms.append(Form("e2m1", "e2m1", kind=kind, scale_type=scale_type, scales=count))
    for name, is_sparse in [("mma_narrow", False), ("mma_narrow_sparse", True)]:
        steps = Steps()
        for form in forms:
            _mma(steps, replace(form, is_sparse=is_sparse))
        yield steps.case(name, "120a")
    # Apart, since it needs PTX 9.1 and a GPU's driver may be older.
    steps = Steps()
    for is_sparse in [False, True]:
        _mma(steps, replace(forms[-1], scale_type="ue8m0", is_sparse=is_sparse))
    yield steps.case("mma_narrow_ue8m0_by16", "120a")


def _bit_mma() -> Case:
    steps = Steps()
    for m, k, operation in [(8, 128, "and"), (16, 128, "xor"), (16, 256, "and"), (16, 256, "xor")]:
        a = integers("a", "u8", m, k, low=0, high=1)
        b = integers("b", "u8", 8, k, low=0, high=1)
        counts = (a[:, None] ^ b if operation == "xor" else a[:, None] & b).sum(axis=2)
        c = integers("c", "i32", 16, 8)
        before, after = (
            images.sum_fragment(it, "s32")[: m // 4] for it in [c, c + np.resize(counts, c.shape)]
        )
        left, right = (images.factor_fragment(pack(it, 1)) for it in [a, b])
        d = _list(0, len(before))
        operands = f"{d}, {_list(len(before), len(left))}, {_list(len(before) + len(left), len(right))}, {d}"
        opcode = f"mma.sync.aligned.m{m}n8k{k}.row.col.s32.b1.b1.s32.{operation}.popc"
        steps.add(f"{opcode} {operands};", [before, left, right], after)
    return steps.case("mma_bits", "80")


def _packed_ldmatrix() -> Case:
    steps = Steps()
    for ptx_type, source in [("e2m1", "b4x16_p64"), ("e3m2", "b6x16_p32")]:
        codes = integers("x", "u8", 32, 16, low=0, high=2 ** BITS[ptx_type] - 1)
        start = steps.stage(images.words(padded(codes, ptx_type).ravel()), 0)
        address = start.replace('"l"(', '"r"(u32(16 * (threadIdx.x + ') + "))"
        across = codes.reshape(2, 16, 16).transpose(0, 2, 1)
        for shape, rows in [("m8n16.x4", codes), ("m16n16.x2.trans", across)]:
            expected = images.words(rows).reshape(4, 32)
            ptx = f"ldmatrix.sync.aligned.{shape}.shared.b8x16.{source} {_list(0, 4)}, [%4];"
            steps.add(ptx, [np.zeros_like(expected)], expected, address)
    return steps.case("ldmatrix_packed", "120a")


def _b_in_shared(steps: Steps, problem: Problem, form: Form, layout: str) -> str:
    rows = pack(problem.b, form.bits)
    if layout == "plain":
        return steps.stage(*images.core_matrices(rows))
    if layout == "n-major":
        tiles = problem.b.reshape(-1, 8, problem.b.shape[1]).transpose(0, 2, 1)
        return steps.stage(images.words(tiles.ravel()), 8 << 16 | 32 << 32)
    row, part = np.indices((len(rows), 4))
    swizzled = rows.reshape(-1, 4, 16)[row, part ^ (row // 2 % 4)]
    return steps.stage(images.words(swizzled.ravel()), 2 << 62 | 32 << 32)


def _wgmma(steps: Steps, form: Form, a_in_registers: bool, b_layout: str) -> None:
    k, turn = form.depth(), len(steps.lines)
    problem, c = Problem(form, 64, 16, k, rising=False), integers("c", "f64", 64, 16)
    selector, a = turn % (8 // problem.metadata.shape[1]), pack(problem.a, form.bits)
    warps = [slice(first, first + 16) for first in range(0, 64, 16)]
    before, after = (
        np.hstack([images.sum_fragment(sums[rows], form.d) for rows in warps])
        for sums in [c, c + problem.product]
    )
    held = [images.metadata_fragment(problem.metadata[rows], form.bits, selector) for rows in warps]
    registers, count = [before, np.hstack(held)], len(before)
    descriptors = [_b_in_shared(steps, problem, form, b_layout)]
    if a_in_registers:
        registers.append(np.hstack([images.factor_fragment(a[rows]) for rows in warps]))
        factors = f"{_list(count + 1, 4)}, %{count + 5}"
    else:
        descriptors.insert(0, steps.stage(*images.core_matrices(a)))
        factors = f"%{count + 1}, %{count + 2}"
    flags = [1] if form.d == "s32" else [1, 1, 1]
    if form.bits == 16:
        flags += [0] * (not a_in_registers) + [int(b_layout == "n-major")]
    opcode = f"wgmma.mma_async.sp.sync.aligned.m64n16k{k}.{form.d}.{form.a}.{form.b}"
    operands = [_list(0, count), factors, f"%{count}", *map(str, [selector, *flags])]
    ptx = [
        "wgmma.fence.sync.aligned;",
        f"{opcode} {', '.join(operands)};",
        "wgmma.commit_group.sync.aligned;",
        "wgmma.wait_group.sync.aligned 0;",
    ]
    steps.add("\\n".join(ptx), registers, after, *descriptors)


def _sparse_wgmma() -> Iterator[Case]:
    steps = Steps()
    _wgmma(steps, _sparse("f16", d="f16"), True, "plain")
    _wgmma(steps, _sparse("bf16"), False, "n-major")
    _wgmma(steps, _sparse("e5m2", "e4m3", "f16"), False, "swizzled")
    _wgmma(steps, _sparse("tf32"), True, "swizzled")
    _wgmma(steps, _sparse("s8", "u8"), False, "plain")
    yield steps.case("wgmma_sparse", "90a")
    twin = Steps()
    _wgmma(twin, _sparse("f16", d="f16"), True, "plain")
    twin.lines[0] = twin.lines[0].replace("%4, 0,", "%4, 1,")
    yield replace(
        twin.case("wgmma_sparse", "90a"), name="fault_metadata_in_other_lanes", fault="fault"
    )


def cases() -> list[Case]:
    return [*_sparse_mma(), *_narrow_mma(), _bit_mma(), _packed_ldmatrix(), *_sparse_wgmma()]
