"""Triton's kernels on the simulator: their arguments, views, tables, autotuning and caches."""

import collections
import os
import subprocess
import sys
import textwrap

import pytest
import torch
import triton
import triton.language as tl
from triton.tools.tensor_descriptor import TensorDescriptor
from triton_programs import double, gather_tables, matmul, sum_rows

import smalti
import smalti.torch

pytestmark = pytest.mark.usefixtures("simulated_gpu")


def test_views_at_any_offset_and_in_place():
    x = torch.arange(600.0, device="cuda")
    double[(2,)](x[3:203], x[301:501], 200)
    double[(1,)](x[:3], x[:3], 3)
    expected = torch.arange(600.0)
    expected[301:501], expected[:3] = 2 * expected[3:203], 2 * expected[:3]
    assert torch.equal(x.cpu(), expected)


def test_strided_and_broadcast_views():
    x = torch.randn(5, 100, device="cuda")
    out = torch.empty(5, device="cuda")
    for view in [x[:, 10:50], x[0, :40].expand(5, 40), x[0].unfold(0, 40, 15)]:
        sum_rows[(5,)](view, out, view.stride(0), 40)
        torch.testing.assert_close(out, view.sum(1))


def test_a_table_of_addresses():
    parts = [torch.randn(16, device="cuda"), torch.randn(40, device="cuda")[8:24]]
    table = torch.tensor([part.data_ptr() for part in parts], device="cuda")
    out = torch.empty(32, device="cuda")
    gather_tables[(1,)](table, out)
    assert torch.equal(out, torch.stack(parts, 1).flatten())


def test_a_kernel_sees_the_addresses_that_python_does():
    @triton.jit
    def list_addresses(a, b, table):
        tl.store(table, a.to(tl.int64))
        tl.store(table + 1, b.to(tl.int64))

    a, b = torch.zeros(16, device="cuda"), torch.ones(16, device="cuda")
    table, out = torch.empty(2, dtype=torch.int64, device="cuda"), torch.empty(32, device="cuda")
    list_addresses[(1,)](a, b, table)
    gather_tables[(1,)](table, out)
    assert out.tolist() == [0, 1] * 16
    assert table.tolist() == [a.data_ptr(), b.data_ptr()]


def test_scalars_tuples_and_printing(capsys):
    @triton.jit
    def store(out, pair, flag, wide, half: tl.float16, brain: tl.bfloat16, exact: tl.float64, none):
        tl.store(out + 0, tl.load(pair.tensor) * pair.scale)
        tl.store(out + 1, flag)
        tl.store(out + 2, wide)
        tl.store(out + 3, half)
        tl.store(out + 4, brain)
        tl.store(out + 5, exact)
        tl.device_print("wide", wide)

    Pair = collections.namedtuple("Pair", ["tensor", "scale"])
    out, three = torch.empty(6, dtype=torch.float64, device="cuda"), torch.tensor(3.0).cuda()
    store[(1,)](out, Pair(three, -0.5), True, -(2**40) - 1, 1.5, -2.5, 0.1, None, num_warps=1)
    assert out.tolist() == [-1.5, 1, -(2**40) - 1, 1.5, -2.5, 0.1]
    assert f"wide: {-(2**40) - 1}" in capsys.readouterr().out


@pytest.mark.parametrize("target", ["sm_80", "sm_90a", "sm_100a"])
def test_descriptors_on_each_generation(target):
    with smalti.torch.use(target):
        a, b = (
            torch.randint(-3, 4, shape, device="cuda").half() for shape in [(100, 128), (128, 72)]
        )
        c = torch.empty(100, 72, device="cuda")
        descriptors = [TensorDescriptor.from_tensor(it, [64, 64]) for it in (a, b, c)]
        kernel = matmul[(2, 2)](*descriptors, 128, 64)
        assert f".target {target}" in kernel.asm["ptx"]
        assert torch.equal(c, a.float() @ b.float())


def test_descriptors_that_a_kernel_makes():
    @triton.jit
    def negate(x, rows):
        tile = tl.make_tensor_descriptor(x, [rows, 32], [32, 1], [8, 32])
        tile.store([8 * tl.program_id(0), 0], -tile.load([8 * tl.program_id(0), 0]))

    x = torch.randn(20, 32, device="cuda")
    expected = -x
    triton.set_allocator(lambda size, *_: torch.empty(size, dtype=torch.int8, device="cuda"))
    negate[(3,)](x, 20)
    assert torch.equal(x, expected)


def test_an_empty_grid_and_an_empty_tensor():
    x = torch.ones(4, device="cuda")
    double[(0,)](x, x, 4)
    double[(1,)](x[:0], torch.empty(0, device="cuda"), 0)
    assert x.tolist() == [1] * 4


def autotuned(*steps):
    @triton.autotune([triton.Config({"STEP": step}) for step in steps], key=[], cache_results=True)
    @triton.jit
    def bump(x, STEP: tl.constexpr):
        tl.static_assert(STEP > 0)
        tl.store(x + STEP, tl.load(x + STEP) + 1)

    return bump


def test_autotuning_takes_the_first_configuration_that_compiles():
    x, bump = torch.zeros(3, device="cuda"), autotuned(0, 1, 2, 3)
    bump[(1,)](x)
    assert x.tolist() == [0, 1, 0]
    with smalti.torch.use(autotune="all"), pytest.raises(smalti.Fault) as fault:
        bump[(1,)](x)
    assert "element [3] of `x`" in fault.value.report
    assert "STEP: 3" in fault.value.__notes__[0]


def test_checking_every_configuration_leaves_the_result_of_one():
    with smalti.torch.use(autotune="all"):
        x = torch.zeros(3, device="cuda")
        autotuned(1, 2)[(1,)](x)
    assert x.tolist() == [0, 1, 0]


SCRIPT = """
    import sys, torch, triton, triton.language as tl

    @triton.autotune([triton.Config({"N": 4}), triton.Config({"N": 8})], [], cache_results=True)
    @triton.jit
    def fill(out, value, N: tl.constexpr):
        tl.store(out + tl.arange(0, N), value)

    def run(value):
        out = torch.empty(4, device="cuda")
        fill[(1,)](out, value)
        return out.tolist(), torch.cuda.get_device_capability()

    if __name__ == "__main__":
        print(run(float(sys.argv[1])))
"""


def python(folder, *arguments):
    caches = {"SMALTI_CACHE": str(folder / "ours"), "TRITON_CACHE_DIR": str(folder / "tritons")}
    (folder / "script.py").write_text(textwrap.dedent(SCRIPT))
    command, variables = [sys.executable, *arguments], {**os.environ, **caches}
    return subprocess.run(
        command, cwd=folder, env=variables, capture_output=True, text=True, check=False
    )


def test_a_script_runs_unchanged_and_tritons_cache_stays_empty(tmp_path):
    done = python(tmp_path, "-m", "smalti.torch", "--target", "sm_80", "script.py", "7")
    assert done.stdout == "([7.0, 7.0, 7.0, 7.0], (8, 0))\n", done.stderr
    assert len(list(tmp_path.glob("ours/**/*.ptx"))) == 1
    assert not list(tmp_path.glob("tritons/*"))


def test_pytest_has_the_gpu_before_any_conftest(tmp_path):
    (tmp_path / "conftest.py").write_text("import torch\nassert torch.cuda.is_available()")
    (tmp_path / "test_it.py").write_text("import script\ndef test_it(): script.run(1.0)")
    flags = ["--smalti-target", "sm_90a", "--smalti-torch", "--smalti-autotune", "all"]
    done = python(tmp_path, "-m", "pytest", *flags)
    assert "Triton kernels are compiled for sm_90a" in done.stdout, done.stderr
    assert "reaches element [4] of `out`" in done.stdout
