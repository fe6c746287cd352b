"""Inline PTX: `tcgen05.mma` that is sparse, on 6-bit floats, or otherwise beyond Triton."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from .. import images
from ..arrays import Array, cast
from ..case import Case, Fault, given, result
from ..cuda_kernel import Cuda
from ..images import JUNK, Form, Problem
from ..narrow import BITS, in_bytes, pack, padded

_TYPES = {"f16": 0, "bf16": 1, "tf32": 2, "u8": 0, "s8": 1}
_TYPES |= {"e4m3": 0, "e5m2": 1, "e2m3": 3, "e3m2": 4, "e2m1": 5}
_FIXED = 1 << 46
# The columns, before D, of the metadata, the scales of A and of B, and A.
METADATA, A_SCALES, B_SCALES, A = 0, 4, 8, 16


def _descriptor(form: Form, m: int, n: int, selector: int, bytes_: tuple[int, int]) -> int:
    a, b = (1, 1) if form.bits == 4 else (_TYPES[form.a], _TYPES[form.b])
    common = selector | form.is_sparse << 2 | a << 7 | b << 10 | n // 8 << 17 | m // 16 << 24
    if not form.scales:
        return common | ["f16", "f32", "s32"].index(form.d) << 4
    return common | bytes_[1] << 4 | (form.scale_type == "ue8m0") << 23 | bytes_[0] << 29


def _in_shared(codes: Array, ptx_type: str, form: Form) -> tuple[Array, int]:
    return images.core_matrices(
        padded(codes, ptx_type) if form.is_padded else pack(codes, form.bits)
    )


def _case(name: str, form: Form, m: int, n: int, blocks: int = 1, a_from: str = "shared") -> Case:
    """A is in `shared` memory, or is `stored` or `copied` into tensor memory."""
    problem, rows = Problem(form, m, n, form.depth()), m // blocks
    is_folded = rows == 64 and blocks == 2 and not form.is_sparse
    selector = int(form.is_sparse and form.bits > 8 and rows == 128)
    bytes_ = (form.scales % 4, 3 * form.scales % 4)
    first_lane = 16 if rows == 64 and not is_folded else 0
    lanes = np.arange(128).reshape(4, 32)[:, first_lane:].ravel()
    given_columns = A + 8 if a_from != "shared" else A if form.scales else A_SCALES
    shared, tensor, sums = [], np.full((blocks, given_columns, 128), JUNK, np.uint32), []
    for block, columns in enumerate(tensor):
        own = slice(block * rows, (block + 1) * rows)
        a, a_offsets = _in_shared(problem.a[own], form.a, form)
        b, b_offsets = _in_shared(np.split(problem.b, blocks)[block], form.b, form)
        shared.append(np.concatenate([a, b]))
        if form.is_sparse:
            held = images.metadata_columns(problem.metadata[own])
            columns[selector : selector + len(held), lanes] = held
        if form.scales:
            held = np.tile(images.scale_columns(problem.a_scales[own], bytes_[0]), 4)
            columns[A_SCALES : A_SCALES + len(held)] = held
            halves = np.split(problem.b_scales, 2) if is_folded else [problem.b_scales] * 2
            held = np.hstack([np.tile(images.scale_columns(it, bytes_[1]), 2) for it in halves])
            columns[B_SCALES : B_SCALES + len(held)] = held
        if a_from == "stored":
            codes = problem.a[own]
            held = in_bytes(codes, form.a) if form.is_padded else pack(codes, form.bits)
            columns[A:, lanes] = images.words(held).T
        d = cast(problem.product[own], form.d.replace("s", "i"))
        d = d.view(f"u{d.itemsize}").astype(np.uint32)
        sums.append(np.zeros((n // 2 if is_folded else n, 128), np.uint32))
        sums[-1][:, lanes] = (np.vstack(np.hsplit(d, 2)) if is_folded else d).T

    ptx, group = [], f".cta_group::{blocks}"
    if a_from == "copied":
        source = {4: "b4x16_p64", 6: "b6x16_p32"}[BITS[form.a]]
        ptx.append(f"tcgen05.cp{group}.128x256b.b8x16.{source} [%0 + {A}], %1;")
    operands = [f"[%0 + {given_columns}]", "%1" if a_from == "shared" else f"[%0 + {A}]", "%2"]
    operands += [f"[%0 + {METADATA}]"] * form.is_sparse + ["%3"]
    opcode = f"tcgen05.mma{'.sp' * form.is_sparse}{group}.kind::{form.kind}"
    if form.scales:
        opcode += f".block_scale.scale_vec::{form.scales}X"
        operands += [f"[%0 + {A_SCALES}]", f"[%0 + {B_SCALES}]"]
    ptx.append(f"{opcode} {', '.join(operands)}, 1;")
    sizes, text = f"{len(shared[0])}, {given_columns}, {len(sums[0])}", "\\n".join(ptx)
    source = f"""#define BLOCKS {blocks}
#include "images.cuh"
KERNEL tcgen05(const u32* image, const u32* columns, u32* y) {{
  on_tensor_cores<{sizes}>(image, columns, y, [](u64 start, u32 base) {{
    asm volatile("{text}" :: "r"(base + {first_lane << 16}), "l"(start + {a_offsets | _FIXED:#x}ull),
      "l"(start + {(b_offsets | _FIXED) + len(a) // 4:#x}ull),
      "r"({_descriptor(form, m, n, selector, bytes_):#x}) : "memory");
  }});
}}
"""
    kernel = Cuda("tcgen05.cu", "tcgen05", "sm_100a", cluster=blocks, text=source)
    inputs = [given("image", np.stack(shared)), given("columns", tensor)]
    return Case(f"cuda_tcgen05_{name}_sm100", kernel, [*inputs, result("y", np.stack(sums))])


def _twin(case: Case, name: str, fault: Fault) -> Case:
    """The mistake is in the header, which the text only mentions."""
    assert isinstance(case.kernel, Cuda)
    kernel = replace(case.kernel, twin=name, text=f"{case.kernel.text}// TWIN({name})\n")
    return case.twin(name, fault, kernel=kernel)


def _sparse() -> Iterator[Case]:
    def form(a: str, b: str, d: str, kind: str) -> Form:
        return Form(a, b, d, kind, is_sparse=True)

    yield _case("sparse_f16", form("f16", "f16", "f16", "f16"), 128, 8)
    yield _case("sparse_bf16_m64", form("bf16", "bf16", "f32", "f16"), 64, 8, a_from="stored")
    yield _case("sparse_tf32_pair", form("tf32", "tf32", "f32", "tf32"), 256, 16, blocks=2)
    yield _case("sparse_fp6_pair_m128", form("e3m2", "e4m3", "f32", "f8f6f4"), 128, 16, blocks=2)
    case = _case("sparse_i8", form("s8", "u8", "s32", "i8"), 128, 8)
    yield case
    yield _twin(case, "metadata_never_written", "uninitialized")
    yield _twin(case, "metadata_overwritten_in_flight", "race")
    yield _twin(case, "metadata_invalid_in_tensor_memory", "fault")


def _narrow() -> Iterator[Case]:
    yield _case("fp6_copied", Form("e2m3", "e2m1", kind="f8f6f4"), 128, 8, a_from="copied")
    yield _case("fp4_stored", Form("e2m1", "e3m2", kind="f8f6f4"), 64, 8, a_from="stored")


def _scaled() -> Iterator[Case]:
    mixed = Form("e2m1", "e2m3", "f32", "mxf8f6f4", scale_type="ue8m0", scales=1)
    mxfp4 = Form("e2m1", "e2m1", "f32", "mxf4", scale_type="ue8m0", scales=2)
    nvfp4 = Form("e2m1", "e2m1", "f32", "mxf4nvf4", scale_type="ue4m3", scales=4)
    yield _case("scaled_fp4_copied", mixed, 128, 8, a_from="copied")
    yield _case("scaled_pair_m128", replace(nvfp4, scale_type="ue8m0"), 128, 80, blocks=2)
    yield _case("sparse_mxf8f6f4", replace(mixed, is_sparse=True), 128, 40)
    yield _case("sparse_mxf4", replace(mxfp4, is_sparse=True), 128, 8, a_from="stored")
    yield _case("sparse_nvf4_pair", replace(nvfp4, is_sparse=True), 256, 16, blocks=2)


def cases() -> list[Case]:
    return [*_sparse(), *_narrow(), *_scaled()]
