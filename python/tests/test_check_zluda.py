"""`scripts/check-zluda`, on a made-up checkout."""

import os
import subprocess
import sys
from pathlib import Path

SCRIPT = Path(__file__).parents[2] / "scripts/check-zluda"
KERNEL = """.version 7.0
.target sm_30
.address_size 64
.entry NAME(.param .u64 from, .param .u64 to) {
  .reg .b64 %from, %to;
  .reg .b32 %x, %t;
  ld.param.u64 %from, [from]; ld.param.u64 %to, [to];
  BODY
}"""
UNARY = "ld.b32 %x, [%from]; {}; st.b32 [%to], %x;"
BY_THREAD = "mov.u32 %t, %tid.x; mad.wide.u32 %to, %t, 1, %to; st.b8 [%to], %t;"
COUNT = ", ".join(f"{it}u8" for it in range(64))

# For each case: its body, its line of `mod.rs`, and its verdict.
PASSING = {
    "flip": (UNARY.format("not.b32 %x, %x"), "test_ptx!(NAME, [u32::MAX], [0x0_0u32]);", "right"),
    "halves": (
        UNARY.format("neg.f32 %x, %x"),
        "test_ptx!(\nNAME, [f16::from_bits(1), f16::from_f32(-2.0)], // [x]\n [0x40000001],\n);",
        "right",
    ),
    "off": (UNARY.format("neg.s32 %x, %x"), "// test_ptx!(NAME, [-3i32], [0b11]);", "right"),
    "count": (BY_THREAD, f"test_ptx_warp!(NAME, [{COUNT}]);", "right"),
    "near": (
        UNARY.format("ex2.approx.f32 %x, %x"),
        "test_ptx!(NAME, [2f32 / 2f32], [f32::from_bits(0x40000001)]);",
        "approximate",
    ),
    "extern_func": ("stacksave.u64 %to;", "test_ptx!(NAME, [0], [0]);", "refused"),
    "compiled": ("trap;", "test_ptx!(NAME);", "no answer"),
}
FAILING = {
    "sign": (UNARY.format("neg.f32 %x, %x"), "test_ptx!(NAME, [0f32], [0f32]);", "wrong"),
    "far": (
        UNARY.format("ex2.approx.f32 %x, %x"),
        "test_ptx!(NAME, [1f32], [f32::from_bits(0x40000003)]);",
        "wrong",
    ),
    "overrun": (BY_THREAD, "test_ptx_warp!(NAME, [0u8, 1]);", "unexplained fault"),
    # The script knows a fault of this name and code, but must still check the values.
    "ldmatrix": (BY_THREAD, f"test_ptx_warp!(NAME, [{'0u8,' * 32}]);", "wrong"),
    "stack": ("stacksave.u64 %to;", "test_ptx!(NAME, [0], [0]);", "unexplained refusal"),
    "computed": ("", "test_ptx!(NAME, [square(2)], [4]);", "not understood"),
}


def check(folder, cases):
    """The status, the verdict of each case that isn't right, and the last line."""
    sources = folder / "ptx/src/test/spirv_run"
    sources.mkdir(parents=True)
    for name, (body, _, _) in cases.items():
        (sources / f"{name}.ptx").write_text(KERNEL.replace("NAME", name).replace("BODY", body))
    calls = [call.replace("NAME", name) for name, (_, call, _) in cases.items()]
    (sources / "mod.rs").write_text("\n".join(calls))
    smalti = folder / "smalti"
    smalti.write_text(f'#!/bin/sh\nexec "{sys.executable}" -m smalti "$@"\n')
    smalti.chmod(0o755)
    done = subprocess.run(
        [SCRIPT, folder, "--smalti", smalti],
        env=os.environ | {"PYTHON": sys.executable},
        capture_output=True,
        text=True,
        check=False,
    )
    assert not done.stderr
    *rows, _, total = done.stdout.splitlines()[2:]
    return done.returncode, dict(row[2:].split(" | ")[:2] for row in rows), total


def test_each_case_that_is_not_right_is_listed(tmp_path):
    status, verdicts, total = check(tmp_path, PASSING)
    assert verdicts == {name: case[2] for name, case in PASSING.items() if case[2] != "right"}
    assert total.startswith("7 cases: 4 right, 1 approximate, 1 refused, 0 true fault")
    assert status == 0


def test_wrong_cases_are_counted_and_fail(tmp_path):
    status, verdicts, total = check(tmp_path, FAILING)
    assert verdicts == {name: case[2] for name, case in FAILING.items()}
    assert total.endswith("3 wrong, 1 unexplained fault, 1 unexplained refusal, 1 not understood")
    assert status == 1
