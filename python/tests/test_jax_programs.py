"""What affects a whole process: `install`, the command, the pytest option, and several devices."""

import os
import re
import subprocess
import sys
import textwrap
from importlib.metadata import entry_points
from pathlib import Path

import jax
import pytest


@pytest.fixture
def python(tmp_path):
    """Writes files, and runs Python beside them."""

    def run(*arguments, **files):
        for name, text in files.items():
            (tmp_path / f"{name}.py").write_text(textwrap.dedent(text))
        path = [Path(__file__).parent, *map(os.path.abspath, sys.path)]
        env = {**os.environ, "PYTHONPATH": os.pathsep.join(map(str, path)), "JAX_PLATFORMS": "cpu"}
        env.pop("XLA_FLAGS", None)
        options = {"cwd": tmp_path, "env": env, "capture_output": True, "text": True}
        return subprocess.run([sys.executable, *arguments], timeout=300, check=False, **options)

    return run


def assert_succeeded(process):
    assert process.returncode == 0, process.stdout + process.stderr


def test_install_reaches_every_thread_and_every_device(python):
    script = """
        from concurrent.futures import ThreadPoolExecutor
        import jax, numpy as np, smalti.jax
        from jax.experimental.pallas.ops.gpu import hopper_matmul_mgpu
        from numpy.testing import assert_array_equal
        from pallas_kernels import X, blocked_square, double, elementwise, staged_increment

        smalti.jax.install(target="sm_80")
        jax.config.update("jax_num_cpu_devices", 4)
        assert_array_equal(ThreadPoolExecutor().submit(staged_increment, X).result(), X + 1)
        with smalti.jax.use(target="sm_100a"):
            assert jax.devices()[0].core_count == 148

        def shard(x):
            assert hopper_matmul_mgpu.get_num_sms() == 108
            y = staged_increment(x + jax.lax.axis_index("d"))
            return y, jax.lax.psum(blocked_square(x), "d")

        x = np.arange(1024, dtype=np.float32)
        mesh = jax.sharding.Mesh(jax.devices(), ["d"])
        specs = {"in_specs": jax.P("d"), "out_specs": (jax.P("d"), jax.P())}
        mapped = jax.shard_map(shard, mesh=mesh, check_vma=False, **specs)
        for y, total in (mapped(x), jax.jit(mapped)(x)):
            assert len(y.devices()) == 4
            assert_array_equal(y, x + x // 256 + 1)
            assert_array_equal(total, (x * x).reshape(4, 256).sum(0))

        def add_device_index(x):
            return elementwise(lambda x: x + jax.lax.axis_index("d").astype(x.dtype), x)

        split = {"mesh": mesh, "in_specs": jax.P("d"), "out_specs": jax.P("d")}
        assert_array_equal(jax.jit(jax.shard_map(double, **split))(x), 2 * x)
        indexed = jax.shard_map(add_device_index, check_vma=False, **split)
        assert_array_equal(jax.jit(indexed)(x), x + x // 256)
    """
    assert_succeeded(python("script.py", script=script))


def test_the_command_runs_a_script_as_python_would(python):
    script = """
        import os, sys
        os.environ["XLA_FLAGS"] = "--xla_force_host_platform_device_count=2"
        import jax, neighbour
        from pallas_kernels import X, double

        print(__name__, sys.argv, jax.device_count(), jax.devices()[0].core_count, double(X)[3])
        sys.exit(7)
    """
    command = ["-m", "smalti.jax", "--target", "sm_80", "script.py", "--target", "x"]
    process = python(*command, script=script, neighbour="")
    expected = "__main__ ['script.py', '--target', 'x'] 2 108 6.0\n"
    assert (process.stdout, process.returncode) == (expected, 7), process.stderr


@pytest.mark.parametrize(
    ("arguments", "message"),
    [(["--target", "sm_90", "script.py"], "sm_90a"), (["other.py"], "there is no file other.py")],
)
def test_the_command_explains_bad_usage(python, arguments, message):
    process = python("-m", "smalti.jax", *arguments, script="")
    assert process.returncode == 2 and message in process.stderr
    assert "Traceback" not in process.stderr


def test_the_pytest_option(python):
    tests = """
        import sys

        def test_kernel():
            from pallas_kernels import X, double
            assert double(X)[3] == 6

        def test_no_jax():
            assert "jax" not in sys.modules
    """
    installed = any(plugin.name == "smalti" for plugin in entry_points(group="pytest11"))
    command = ["-m", "pytest", *([] if installed else ["-p", "smalti._pytest_plugin"])]
    process = python(*command, "--smalti-target", "sm_80", "-k", "kernel", test_user=tests)
    assert_succeeded(process)
    assert "compiled for sm_80" in process.stdout
    assert_succeeded(python(*command, "-k", "no_jax"))
    process = python(*command, "--smalti-target", "sm_90")
    assert process.returncode == pytest.ExitCode.USAGE_ERROR and "sm_90a" in process.stderr


def test_a_missing_or_unsupported_jax_gets_a_clear_message(python):
    process = python("-c", "import smalti.jax", jax="__version__ = '0.4.30'")
    assert "0.12.1 and 0.12.2, but this is JAX 0.4.30" in process.stderr
    process = python("-c", "import sys; sys.modules['jax'] = None; import smalti.jax")
    assert "smalti.jax needs JAX. Run `pip install jax==0.12.2`" in process.stderr


@pytest.mark.parametrize(
    "change",
    [
        "del jax._src.pallas.mosaic_gpu.core.WarpMesh",
        "sys.modules['jax._src.pallas.mpmd'] = None",
        "del jax.make_user_context",
        "del jax.experimental.mosaic.gpu.utils._infer_arch",
    ],
)
def test_a_name_that_an_untested_jax_lacks_gets_the_releases_that_work(python, change):
    script = f"""
        import sys, jax, jax.experimental.pallas.mosaic_gpu
        jax.__version__ = {jax.__version__ + ".99"!r}
        {change}
        import smalti.jax
        smalti.jax.install()
    """
    last = python("script.py", script=script).stderr.splitlines()[-1]
    assert last.startswith(
        "ImportError: smalti.jax works with JAX 0.11.2, 0.12.0, 0.12.1 and 0.12.2"
    )
    assert last.count("works with") == 1 and re.findall(r"\w+", change.split("=")[0])[-1] in last
