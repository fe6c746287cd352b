"""The package's use of the CUDA driver. Each test has a process of its own, on the stand-in."""

import json
import os
import subprocess
import sys
import textwrap
from collections import Counter

import pytest
from page_examples import BUILT

STAND_IN = BUILT / "deps/libsmalti_cuda_standin.so"
SOFTMAX = """
    import os, sys
    import numpy as np, smalti

    def softmax():
        y = smalti.call("softmax", np.ones((2, 64), np.float32), device="gpu")
        np.testing.assert_allclose(y, 1 / 64, rtol=1e-5)
"""


@pytest.fixture
def python(tmp_path):
    """Runs Python, and gives its output and the count of each driver call."""

    def run(*arguments, **variables):
        log = tmp_path / "calls"
        log.write_text("")
        standin = {"SMALTI_CUDA_DRIVER": str(STAND_IN), "SMALTI_STANDIN_LOG": str(log)}
        done = subprocess.run(
            [sys.executable, *map(textwrap.dedent, arguments)],
            env=os.environ | standin | variables,
            capture_output=True,
            text=True,
            check=False,
            timeout=120,
        )
        assert done.returncode == 0 and "broken rule" not in done.stderr, done.stderr
        return done.stdout, Counter(log.read_text().split())

    return run


def test_calls_share_one_context_and_one_module(python):
    _, calls = python("-c", SOFTMAX + "\n    softmax(), softmax(), softmax()")
    once = ["cuInit", "cuDevicePrimaryCtxRetain", "cuModuleLoadDataEx"]
    assert [calls[function] for function in once] == [1, 1, 1]
    assert (calls["cuLaunchKernel"], calls["cuDevicePrimaryCtxRelease_v2"]) == (3, 0)
    assert calls["cuMemFree_v2"] == calls["cuMemAlloc_v2"] == 6


def test_compiling_for_the_gpu_takes_no_context(python):
    script = """
        import numpy as np, smalti
        x = np.ones((4096, 4096), np.float16)
        kernel = smalti.compile("matmul", x, x)
        print(kernel.target, *kernel.launch["grid"])
    """
    printed, calls = python("-c", script, SMALTI_STANDIN_MULTIPROCESSORS="6")
    assert printed.split() == ["sm_90a", "6", "1", "1"]
    assert calls["cuDevicePrimaryCtxRetain"] == 0


def test_a_forked_child_is_refused_and_the_parent_carries_on(python):
    script = """
    softmax()
    if os.fork() == 0:
        try:
            softmax()
        except smalti.Error as error:
            print(error.code, "spawn" in error.report)
        print(smalti.call("softmax", np.ones((1, 4), np.float32))[0, 0])
        sys.exit()
    assert os.wait()[1] == 0
    softmax()
    """
    printed, calls = python("-c", SOFTMAX + script)
    assert printed.split() == ["E0802", "True", "0.25"]
    assert (calls["cuInit"], calls["cuLaunchKernel"]) == (1, 2)


def test_the_command_finds_the_cublas_of_the_python_that_runs_it(python, tmp_path):
    library = tmp_path / "nvidia/cu13/lib/libcublas.so.13"
    library.parent.mkdir(parents=True)
    library.symlink_to(STAND_IN)
    script = f"""
        import sys
        from smalti.__main__ import main
        sys.path.insert(0, {str(tmp_path)!r})
        sys.argv[1:] = "bench matmul --in a=f16:8x8 --in b=f16:8x8 --runs 1 --json".split()
        sys.exit(main())
    """
    printed, _ = python("-c", script, SMALTI_STANDIN_L2="64", SMALTI_CUBLAS="")
    assert json.loads(printed)["baseline"]["name"] == "cublas"


def test_a_forked_child_simulates_after_its_parent_has(python):
    script = """
        import os, signal, sys
        import numpy as np, smalti

        x = np.ones((512, 512), np.float32)
        y = smalti.call("softmax", x)
        if os.fork() == 0:
            signal.alarm(60)
            print((smalti.call("softmax", x) == y).all())
            sys.exit()
        assert os.wait()[1] == 0
    """
    assert python("-c", script, RAYON_NUM_THREADS="2")[0].split() == ["True"]
