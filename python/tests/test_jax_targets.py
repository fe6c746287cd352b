"""Choosing a target: `use`, `compile`, JAX's caches, and the device that kernels see."""

import pickle
import threading

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax.experimental import mesh_utils
from jax.experimental.pallas import tpu as pltpu
from jax.experimental.pallas.ops.gpu import attention_mgpu
from jax.experimental.pallas.ops.tpu.megablox import common as megablox
from numpy.testing import assert_array_equal
from pallas_kernels import X, blocked_square, double, like, racing_blocks, staged_increment

import smalti
import smalti.jax


def assert_pallas_is_left_to_jax(function):
    with pytest.raises(ValueError, match="Only interpret mode is supported on CPU"):
        function(X)


@pytest.fixture
def compiled_for(monkeypatch):
    """The target of each kernel that has been compiled."""
    targets, original = [], smalti.Kernel.compile

    def spy(kernel, *args, **options):
        compiled = original(kernel, *args, **options)
        targets.append(compiled.target)
        return compiled

    monkeypatch.setattr(smalti.Kernel, "compile", spy)
    return targets


@pytest.mark.parametrize("function", [blocked_square, jax.jit(blocked_square)])
def test_use_restores_jax_even_after_an_exception(function):
    assert_pallas_is_left_to_jax(function)
    with pytest.raises(KeyError), smalti.jax.use(target="sm_90a"):
        assert_array_equal(function(X), X * X)
        raise KeyError
    assert_pallas_is_left_to_jax(function)
    assert not hasattr(jax.devices()[0], "core_count")
    assert attention_mgpu.cuda_versions is None


def test_use_is_for_one_thread():
    seen = []
    with smalti.jax.use(target="sm_90a"):
        other = threading.Thread(
            target=lambda: seen.append(hasattr(jax.devices()[0], "core_count"))
        )
        other.start()
        other.join()
    assert seen == [False]


def test_jit_compiles_once_for_each_target(compiled_for):
    function = jax.jit(lambda x: jax.jit(staged_increment)(x))
    for target in ["sm_90a", "sm_80", "sm_90a", "sm_80", "sm_100a"]:
        with smalti.jax.use(target=target):
            assert_array_equal(function(X), X + 1)
            assert f".target {target}" in function.lower(X).as_text()
    assert compiled_for == ["sm_90a", "sm_80", "sm_100a"]


def test_eager_calls_follow_nested_blocks(compiled_for):
    with smalti.jax.use(target="sm_80"):
        double(X)
        with smalti.jax.use(target="sm_100a"):
            double(X)
            smalti.jax.call("softmax", X[None])
        with smalti.jax.use(checks=False):
            double(X)
    assert compiled_for == ["sm_80", "sm_100a", "sm_100a", "sm_80"]


@pytest.mark.parametrize("function", [racing_blocks, jax.jit(racing_blocks)])
def test_code_without_checks_is_not_reused(function):
    with smalti.jax.use(target="sm_90a", checks=False):
        assert np.isin(function(X) - X, [0, 1]).all()
    with smalti.jax.use(target="sm_90a"), pytest.raises(jax.errors.JaxRuntimeError, match="race"):
        jax.block_until_ready(function(X))


def test_interpreted_calls_stay_with_jax(compiled_for):
    with smalti.jax.use(target="sm_90a"):
        assert_array_equal(blocked_square(X, interpret=True), X * X)
    assert compiled_for == []


def test_an_unknown_target_changes_nothing():
    for choose in (smalti.jax.install, lambda target: smalti.jax.use(target).__enter__()):
        with pytest.raises(smalti.UsageError, match="sm_90a"):
            choose("sm_90")
    assert_pallas_is_left_to_jax(blocked_square)


def test_compile_gives_each_kernel_in_order_and_afresh(compiled_for):
    function = jax.jit(lambda x: double(staged_increment(x)))
    for argument in (X, like(X)):
        first, second = smalti.jax.compile(function, argument, target="sm_90a")
        assert "cp.async.bulk" in first.ptx and "cp.async.bulk" not in second.ptx
        assert smalti.Kernel.parse(first.ir).inputs == first.kernel.inputs
    [ampere] = smalti.jax.compile(staged_increment, X, target="sm_80")
    assert ".target sm_80" in ampere.ptx and "cp.async.bulk" not in ampere.ptx
    assert compiled_for == 4 * ["sm_90a"] + ["sm_80"]
    assert_pallas_is_left_to_jax(blocked_square)


def test_compile_finds_library_kernels_and_no_others():
    assert smalti.jax.compile(jnp.sin, X) == []
    [kernel] = smalti.jax.compile(lambda x: smalti.jax.call("softmax", x), X[None], target="sm_86")
    assert ".target sm_86" in kernel.ptx


def test_compile_lowers_for_cuda_too():
    with smalti.jax.use(target="sm_80"):
        text = jax.jit(double).trace(X).lower(lowering_platforms=("cuda",)).as_text()
    assert "@smalti_kernel" in text and "mosaic_gpu" not in text


@pytest.mark.parametrize(
    ("target", "cores", "capability", "shared_kib"),
    [("sm_80", 108, "9.0", 163), ("sm_90a", 132, "9.0", 227), ("sm_100a", 148, "10.0", 227)],
)
def test_kernels_see_a_device_of_the_target(target, cores, capability, shared_kib):
    device = jax.devices()[0]
    mesh = jax.sharding.Mesh([device], ["d"]).abstract_mesh
    key = hash(mesh.abstract_device)
    with smalti.jax.use(target=target):
        assert (device.core_count, device.compute_capability) == (cores, capability)
        assert device.shared_memory_per_block_optin == shared_kib * 1024
        assert (mesh.abstract_device.num_cores, hash(mesh.abstract_device)) == (cores, key)
        assert attention_mgpu.cuda_versions.cuda_runtime_get_version() >= 13000
    assert mesh.abstract_device.num_cores is None


def identity(device):
    return device.platform, device.device_kind


@pytest.mark.parametrize(
    ("target", "lowering", "platform", "kind", "capability"),
    [
        ("sm_80", "smalti", "gpu", "NVIDIA H100 80GB HBM3", "9.0"),
        ("sm_80", "mosaic", "gpu", "NVIDIA A100-SXM4-40GB", "8.0"),
        ("sm_100a", "smalti", "gpu", "NVIDIA B200", "10.0"),
        ("tpu_v6e", "smalti", "tpu", "TPU v6 lite", None),
    ],
)
def test_libraries_see_the_target_and_jax_the_cpu(target, lowering, platform, kind, capability):
    device = jax.devices()[0]
    with smalti.jax.use(target, lowering=lowering):
        # JAX would ask a TPU for its coordinates here, and a GPU for its backend.
        mesh = jax.make_mesh((1,), ("d",))
        assert mesh_utils.create_device_mesh((1,), [device])[0] is device
        total = jnp.asarray(X, device=device).sum()
        abstract = mesh.abstract_mesh.abstract_device
        copied = pickle.loads(pickle.dumps(abstract))

        assert identity(device) == identity(total.device) == identity(abstract) == (platform, kind)
        assert getattr(device, "compute_capability", None) == capability
        assert megablox.is_tpu() == (platform == "tpu")
        assert (jax.default_backend(), total) == ("cpu", np.sum(X))
    assert identity(device) == identity(abstract) == identity(copied) == ("cpu", "cpu")
    assert not megablox.is_tpu()


def test_each_target_has_a_name_of_its_own():
    kinds = set()
    for target in smalti.TARGETS:
        with smalti.jax.use(target, lowering="mosaic"):
            kinds.add(jax.devices()[0].device_kind)
    for target in smalti.TPU_TARGETS:
        with smalti.jax.use(target):
            kinds.add(jax.devices()[0].device_kind)
            assert pltpu.get_tpu_info().chip_version.value in target
    assert len(kinds) == len(smalti.TARGETS + smalti.TPU_TARGETS)


def test_an_abstract_device_of_another_platform_keeps_its_name():
    other = jax.sharding.AbstractDevice("TPU v5", 2, "tpu")
    with smalti.jax.use("sm_90a"):
        assert (*identity(other), other.num_cores) == ("tpu", "TPU v5", 2)
