"""Runs dot products through one MMA instruction of `smalti sim`.

Each block has eight of them, on the diagonal of its result.
"""

import json
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import ml_dtypes
import numpy as np
from numpy.typing import NDArray

DTYPES: dict[str, Any] = {
    "f32": np.float32,
    "tf32": np.float32,
    "f16": np.float16,
    "bf16": ml_dtypes.bfloat16,
    "e4m3": ml_dtypes.float8_e4m3fn,
    "e5m2": ml_dtypes.float8_e5m2,
}

# A lane's fragments of A and B are also its words of a K-major tile with no swizzle. The
# descriptors' strides are zero, so every eight rows of A are the same.
KERNEL = """
.version 8.8
.target TARGET
.address_size 64
.entry dots(.param .u64 a, .param .u64 b, .param .u64 d) {
.reg .pred %first, %warp0, %yes, %done;
.reg .b32 %t, %i, %lane, %mine, %columns, %a<2>, %b<2>, %d<8>;
.reg .b64 %p, %adesc, %bdesc;
.shared .align 128 .b8 tile[512];
.shared .align 8 .b8 bar[8];
.shared .align 4 .b8 slot[4];
mov.u32 %t, %tid.x; and.b32 %lane, %t, 31; mov.u32 %i, %ctaid.x; mad.lo.u32 %i, %i, 64, %lane;
setp.eq.u32 %first, %t, 0; setp.lt.u32 %warp0, %t, 32; setp.eq.u32 %yes, %t, %t;
ld.param.u64 %p, [a]; mad.wide.u32 %p, %i, 4, %p; ld.global.b32 %a0, [%p]; ld.global.b32 %a1, [%p+128];
ld.param.u64 %p, [b]; mad.wide.u32 %p, %i, 4, %p; ld.global.b32 %b0, [%p]; ld.global.b32 %b1, [%p+128];
mov.u32 %i, %ctaid.x; mad.lo.u32 %i, %i, 128, %t; ld.param.u64 %p, [d]; mad.wide.u32 %p, %i, 32, %p;
ld.global.v4.b32 {%d0, %d1, %d2, %d3}, [%p]; ld.global.v4.b32 {%d4, %d5, %d6, %d7}, [%p+16];
PRODUCT
st.global.v4.b32 [%p], {%d0, %d1, %d2, %d3}; st.global.v4.b32 [%p+16], {%d4, %d5, %d6, %d7};
}
"""
STAGE = """
mov.u32 %mine, tile; shr.u32 %i, %mine, 4; mad.lo.u32 %mine, %t, 4, %mine;
cvt.u64.u32 %adesc, %i; or.b64 %adesc, %adesc, 0x80000; add.u64 %bdesc, %adesc, 16;
@%warp0 st.shared.b32 [%mine], %a0; @%warp0 st.shared.b32 [%mine+128], %a1;
@%warp0 st.shared.b32 [%mine+256], %b0; @%warp0 st.shared.b32 [%mine+384], %b1;
fence.proxy.async; bar.sync 0;
"""
TCGEN05 = """
or.b64 %adesc, %adesc, 0x400000000000; or.b64 %bdesc, %bdesc, 0x400000000000;
@%first mbarrier.init.shared.b64 [bar], 1;
@%warp0 tcgen05.alloc.cta_group::1.sync.aligned.shared::cta.b32 [slot], 32;
bar.sync 0;
ld.shared.b32 %columns, [slot]; and.b32 %i, %t, 96; mad.lo.u32 %i, %i, 65536, %columns;
tcgen05.st.sync.aligned.32x32b.x8.b32 [%i], {%d0, %d1, %d2, %d3, %d4, %d5, %d6, %d7};
tcgen05.wait::st.sync.aligned; tcgen05.fence::before_thread_sync; bar.sync 0;
tcgen05.fence::after_thread_sync;
@%first tcgen05.mma.cta_group::1.kind::KIND [%columns], %adesc, %bdesc, DESCRIPTOR, %yes;
@%first tcgen05.commit.cta_group::1.mbarrier::arrive::one.shared::cluster.b64 [bar];
again: mbarrier.try_wait.parity.shared.b64 %done, [bar], 0; @!%done bra again;
tcgen05.fence::after_thread_sync;
tcgen05.ld.sync.aligned.32x32b.x8.b32 {%d0, %d1, %d2, %d3, %d4, %d5, %d6, %d7}, [%i];
tcgen05.wait::ld.sync.aligned; tcgen05.fence::before_thread_sync; bar.sync 0;
@%warp0 tcgen05.dealloc.cta_group::1.sync.aligned.b32 %columns, 32;
"""


@dataclass(frozen=True)
class Form:
    target: str
    instruction: str
    factor: str
    result: str

    @property
    def depth(self) -> int:
        return 32 // int(np.dtype(DTYPES[self.factor]).itemsize)

    def ptx(self) -> str:
        types = f"k{self.depth}.{self.result}.{self.factor}.{self.factor}"
        d = "{%d0, %d1}" if self.result == "f16" else "{%d0, %d1, %d2, %d3}"
        if self.instruction == "mma.sync":
            product = (
                f"mma.sync.aligned.m16n8{types}.{self.result}.row.col "
                f"{d}, {{%a0, %a0, %a1, %a1}}, {{%b0, %b1}}, {d};"
            )
        elif self.instruction == "wgmma":
            transposes = ", 0, 0" if self.depth == 16 else ""
            product = f"""{STAGE} wgmma.fence.sync.aligned;
                wgmma.mma_async.sync.aligned.m64n8{types} {d}, %adesc, %bdesc, %yes, 1, 1{transposes};
                wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"""
        else:
            code = {"f16": 0, "bf16": 1, "tf32": 2}[self.factor]
            m128n8 = 8 << 24 | 1 << 17
            descriptor = m128n8 | code << 10 | code << 7 | (self.result == "f32") << 4
            kind = "tf32" if self.factor == "tf32" else "f16"
            product = STAGE + TCGEN05.replace("KIND", kind).replace("DESCRIPTOR", str(descriptor))
        return KERNEL.replace("TARGET", self.target).replace("PRODUCT", product)

    def tiles(self, vectors: NDArray[np.float32]) -> NDArray[np.uint32]:
        """Pads with zeros, and orders by block, half of K, row and word."""
        padded = np.pad(vectors, [(0, 0), (0, self.depth - vectors.shape[1])])
        words = padded.astype(DTYPES[self.factor]).view(np.uint32)
        return np.ascontiguousarray(words.reshape(-1, 8, 2, 4).swapaxes(1, 2))

    def diagonal(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """Each result's thread, and its place among that thread's registers seen as results."""
        row = np.arange(8)
        if self.instruction == "tcgen05.mma":
            return row, row * (2 if self.result == "f16" else 1)
        return 4 * row + row // 2, row % 2


def simulate(
    smalti: str,
    form: Form,
    numerics: str,
    a: NDArray[np.float32],
    b: NDArray[np.float32],
    c: NDArray[np.float32],
) -> NDArray[np.float32]:
    """`a[i] @ b[i] + c[i]` for each `i`, of which there are a multiple of eight."""
    blocks, dtype, (threads, places) = len(c) // 8, DTYPES[form.result], form.diagonal()
    d = np.zeros((blocks, 128, 8), np.uint32)
    d.view(dtype)[:, threads, places] = c.reshape(blocks, 8)
    launch = {
        "entry": "dots",
        "grid": [blocks],
        "block": [128],
        "buffers": {name: {"file": f"{name}.npy"} for name in "abd"},
        "params": [{"buffer": name} for name in "abd"],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for buffer, array in zip("abd", [form.tiles(a), form.tiles(b), d], strict=True):
            np.save(folder / f"{buffer}.npy", array)
        (folder / "dots.ptx").write_text(form.ptx())
        (folder / "launch.json").write_text(json.dumps(launch))
        command = [smalti, "sim", f"{name}/dots.ptx", "--launch", f"{name}/launch.json"]
        command += ["--numerics", numerics, "--out-dir", f"{name}/out"]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)
        d = np.load(folder / "out/d.npy")
    return np.asarray(d.view(dtype)[:, threads, places], np.float32).ravel()
