"""Single instructions on the edges of their types, compared bit for bit."""

import numpy as np

from ..arithmetic import floats, integers
from ..arithmetic.table import table_case
from ..arrays import cast, normal, wide
from ..case import Case, given, result
from .cuda_threads import cuda

_MODES = ["rn", "rz", "rm", "rp"]
_ROUNDED = ["add", "mul", "fma", "div", "sqrt"]


def _arithmetic(name: str, target: str, opcodes: list[str], tests: str = "") -> Case:
    comparisons = [floats.comparison(*test.split(".")) for test in tests.split()]
    return table_case(name, target, [*map(floats.arithmetic, opcodes), *comparisons])


def _floats() -> list[Case]:
    single = [f"{name}.{mode}.f32" for name in _ROUNDED for mode in _MODES]
    single += [f"{name}.rn.ftz.f32" for name in _ROUNDED]
    others = "sub.rm sub.rn rcp.rn rcp.rp add.rn.sat mul.rn.sat fma.rn.sat"
    others += " min max min.NaN max.NaN max.ftz abs neg neg.ftz"
    single += [f"{name}.f32" for name in others.split()]
    tests = "eq ne lt le gt ge equ neu ltu leu gtu geu num nan".replace(" ", ".f32 ") + ".f32"

    double = [f"{name}.{mode}.f64" for name in _ROUNDED for mode in _MODES]
    double += ["sub.rn.f64", "rcp.rn.f64", "min.f64", "max.f64"]

    common = ["add.rn", "sub.rn", "mul.rn", "fma.rn", "fma.rn.relu", "min", "max.NaN", "abs", "neg"]
    half = [f"{name}.{kind}x2" for name in common for kind in ["f16", "bf16"]]
    half += [f"{name}.{kind}" for name in ["add.rn", "fma.rn", "max"] for kind in ["f16", "bf16"]]
    half += ["add.rn.ftz.f16", "mul.rn.sat.f16", "fma.rn.ftz.sat.f16x2"]

    pairs = ["add.rn.f32x2", "sub.rz.f32x2", "mul.rn.ftz.f32x2", "fma.rn.f32x2"]
    return [
        _arithmetic("f32_arithmetic", "sm_80", single, tests),
        _arithmetic("f64_arithmetic", "sm_80", double, "lt.f64 geu.f64"),
        _arithmetic("half_arithmetic", "sm_90", half, "lt.f16 neu.f16 ge.bf16"),
        _arithmetic("f32x2_arithmetic", "sm_100a", pairs),
    ]


def _conversions() -> list[Case]:
    to_integer = [f"{mode}i.s32.f32" for mode in _MODES]
    to_integer += ["rzi.u32.f32", "rni.u8.f32", "rni.s8.f32", "rzi.s16.f32", "rpi.ftz.s32.f32"]
    to_integer += ["rzi.s64.f32", "rzi.u64.f32", "rni.s32.f64", "rmi.s64.f64", "rzi.u32.f64"]
    to_integer += ["rzi.s32.f16", "rni.u16.f16", "rzi.s32.bf16"]
    from_integer = [f"{mode}.{types}" for mode in _MODES for types in ["f32.s32", "f32.u64"]]
    from_integer += ["rn.f32.u32", "rn.f64.s64", "rz.f64.u64", "rn.f16.s32", "rz.f16.u16"]
    from_integer += ["rn.bf16.s32", "rn.bf16.s64", "rn.f16.u64"]
    whole = [floats.to_integer(f"cvt.{text}") for text in to_integer]
    whole += [floats.from_integer(f"cvt.{text}") for text in from_integer]

    between = [f"{mode}.{t}" for mode in _MODES for t in ["f16.f32", "bf16.f32", "f32.f64"]]
    between += [f"{mode}i.f32.f32" for mode in _MODES]
    between += ["rni.f64.f64", "rzi.f16.f16", "sat.f32.f32", "ftz.f32.f32"]
    between += ["f32.f16", "f32.bf16", "f64.f32", "f64.f16", "rn.f16.f64", "rn.bf16.f64"]
    between += ["rn.bf16.f16", "rn.f16.bf16", "rna.tf32.f32", "rn.tf32.f32", "rz.tf32.f32"]
    for kind in ["f16x2", "bf16x2"]:
        between += [f"{how}.{kind}.f32" for how in ["rn", "rz", "rn.relu", "rn.satfinite"]]

    fp8 = [
        text
        for kind in ["e4m3x2", "e5m2x2"]
        for how in ["", ".relu"]
        for text in [
            f"rn.satfinite{how}.{kind}.f32",
            f"rn.satfinite{how}.{kind}.f16x2",
            f"rn{how}.f16x2.{kind}",
        ]
    ]
    return [
        table_case("convert_integers", "sm_90", whole),
        table_case("convert_floats", "sm_90", [floats.conversion(f"cvt.{t}") for t in between]),
        table_case("convert_fp8", "sm_89", [floats.conversion(f"cvt.{t}") for t in fp8]),
    ]


def _approximations() -> Case:
    x = cast(np.clip(abs(normal("x", "f32", 128)), 0.05, 3), "f32")
    w = wide(x)
    y = [np.exp2(w), np.log2(w), np.sin(w), np.cos(w), w**-0.5, w**0.5, 1 / w, 3 / w, 3 / w]
    # The tolerances cover the loosest bounds that the manual gives for these instructions.
    close = result("y", cast(np.stack(y), "f32"), atol=2**-20, rtol=2**-21)
    rough = result("rough", cast(np.tanh(w), "f32"), rtol=2**-11)
    return cuda("approximate", "approximations", 128, given("x", x), close, rough)


def cases() -> list[Case]:
    return [
        table_case("integers", "sm_80", integers.numeric()),
        table_case("bits", "sm_90", integers.bits()),
        *_floats(),
        *_conversions(),
        _approximations(),
    ]
