"""The `tpu_custom_call` that smalti emits on the TPU platform, beside stock Pallas's.

JAX lowers for that platform on any machine. Nothing here compiles or runs the result.
"""

import base64
import json
from typing import NamedTuple

import jax
import numpy as np
import pytest
from jax._src.interpreters import mlir
from jax.experimental import pallas as pl
from jax.experimental.mosaic.dialects import tpu
from jax.experimental.pallas import tpu as pltpu
from jaxlib.mlir import ir, passmanager
from pallas_tpu_kernels import CASES, like

import smalti
import smalti.jax

V5E = jax.sharding.AbstractMesh(
    (), (), abstract_device=jax.sharding.AbstractDevice("TPU v5 lite", 1, "tpu")
)


class Call(NamedTuple):
    config: dict
    body: bytes
    interface: dict


def lower(function, *arrays):
    return jax.jit(function).trace(*arrays).lower(lowering_platforms=("tpu",))


def call_in(lowered):
    (call,) = calls_in(lowered)
    return call


def calls_in(lowered):
    calls = []

    def visit(operation):
        if operation.name == "stablehlo.custom_call":
            calls.append(_call(operation))
        return ir.WalkResult.ADVANCE

    lowered.compiler_ir().operation.walk(visit)
    return calls


def _call(call):
    attributes = {name: call.attributes[name] for name in call.attributes}
    config = json.loads(attributes.pop("backend_config").value)
    names = ["call_target_name", "operand_layouts", "result_layouts", "output_operand_aliases"]
    interface = {name: str(attributes.get(name, "[]")) for name in names}
    interface["version"] = attributes["api_version"].value if "api_version" in attributes else 1
    interface["has effect"] = bool(attributes.get("has_side_effect"))
    extra = attributes.get("mhlo.frontend_attributes", {})
    interface["metadata"] = json.loads(extra["kernel_metadata"].value if extra else "{}")
    interface["types"] = [str(value.type) for value in (*call.operands, *call.results)]
    return Call(config, base64.b64decode(config["custom_call_config"].pop("body")), interface)


def ours(function, *arrays):
    with smalti.jax.use("tpu_v5e"):
        return call_in(lower(function, *arrays))


def stock(function, *arrays):
    with jax.sharding.use_abstract_mesh(V5E):
        found = call_in(lower(function, *arrays))
    found.config["custom_call_config"].pop("debug_locations", None)
    return found


def header(body):
    """What Mosaic reads of the main function's grid and arguments."""
    with mlir.make_ir_context() as context:
        tpu.register_dialect(context)
        context.allow_unregistered_dialects = True
        module = ir.Module.parse(body)
        upgrade = passmanager.PassManager.parse("builtin.module(mosaic-serde{serialize=false})")
        upgrade.run(module.operation)
        main = next(f for f in module.body.operations if "tpu.core_type" in f.attributes)
        names = ["function_type", "iteration_bounds", "dimension_semantics", "scalar_prefetch"]
        return {name: str(main.attributes[name]) for name in names if name in main.attributes}


def scaled_in_place(shape=(32, 128), block=(8, 128), cost=None, **options):
    """Scales some blocks of an array, which it finds through prefetched scalars."""

    def body(order_ref, scale_ref, x_ref, y_ref):
        y_ref[...] = scale_ref[...] * 2

    spec = pl.BlockSpec(block, lambda i, order: (order[i], 0))
    specs = [spec, pl.BlockSpec(memory_space=pl.ANY)]
    x = jax.ShapeDtypeStruct(shape, np.float32)
    kernel = pl.pallas_call(
        body,
        x,
        grid_spec=pltpu.PrefetchScalarGridSpec(1, (2,), specs, spec),
        input_output_aliases={2: 0},
        compiler_params=pltpu.CompilerParams(**options),
        cost_estimate=cost,
    )
    return kernel, like(np.int32([0, 0])), x, x


def test_the_shipped_matmul_is_called_as_stock_pallas_calls_it():
    function, _, _, _ = CASES["shipped_matmul"]()
    arrays = [jax.ShapeDtypeStruct(s, jax.numpy.bfloat16) for s in [(64, 256), (256, 256)]]
    found, wanted = ours(function, *arrays), stock(function, *arrays)
    assert (found.config, found.interface) == (wanted.config, wanted.interface)
    assert header(found.body) == header(wanted.body)
    (compiled,) = smalti.jax.compile(function, *arrays, target="tpu_v5e")
    assert found.body.decode() == compiled.mlir


def test_aliases_and_what_the_kernel_asks_for():
    cost = pl.CostEstimate(flops=1, transcendentals=2, bytes_accessed=3)
    arguments = scaled_in_place(cost=cost, vmem_limit_bytes=1 << 20, has_side_effects=True)
    found, wanted = ours(*arguments), stock(*arguments)
    assert (found.config, found.interface) == (wanted.config, wanted.interface)
    assert "operand_index = 2" in found.interface["output_operand_aliases"]
    assert found.interface["has effect"]


def test_a_run_time_grid_is_passed_as_stock_pallas_passes_it():
    def function(n, x):
        block = pl.BlockSpec((8, 128), lambda i, j: (i, j))
        options = {"in_specs": [block], "out_specs": block, "grid": (2, n)}
        return pl.pallas_call(lambda x, y: y.set(x[...]), like(x), **options)(x)

    arrays = np.int32(2), np.zeros((16, 256), np.float32)
    found, wanted = ours(function, *arrays), stock(function, *arrays)
    assert (found.config, found.interface) == (wanted.config, wanted.interface)
    assert header(found.body) == header(wanted.body)


def test_the_vmem_limit_rises_with_the_buffers():
    assert "scoped_memory_configs" not in ours(*scaled_in_place()).config
    large = scaled_in_place((8192, 1024), (1024, 1024))
    (compiled,) = smalti.jax.compile(*large, target="tpu_v5e")
    (limit,) = ours(*large).config["scoped_memory_configs"]
    assert 16 << 20 <= compiled.vmem_bytes < limit["size"] <= 128 << 20


def test_a_vmem_limit_that_the_buffers_exceed_is_refused():
    with pytest.raises(smalti.Refusal, match="`vmem_limit_bytes` is 4096") as raised:
        ours(*scaled_in_place(vmem_limit_bytes=4096))
    assert "test_tpu_custom_call.py" in raised.value.report


def test_stock_pallas_refuses_a_gather_on_a_leading_axis():
    function, arrays, _, _ = CASES["leading_axis_gather"]()
    with pytest.raises(Exception, match="Only gathers along the two minormost"):
        stock(function, *arrays)
    assert header(ours(function, *arrays).body)


def test_types_that_travel_as_integers():
    def body(x_ref, keep_ref, y_ref):
        y_ref[...] = (x_ref[...] > 0) & keep_ref[...]

    x, keep = np.zeros((32, 128), np.float16), np.zeros((32, 128), bool)
    kernel = pl.pallas_call(body, like(keep))
    types = [f"tensor<32x128x{name}>" for name in ("i16", "i8", "i8")]
    assert [it.replace("ui", "i") for it in ours(kernel, x, keep).interface["types"]] == types


def test_an_export_has_a_call_for_each_platform():
    with smalti.jax.use("tpu_v5e"):
        function, arrays, expected, _ = CASES["leading_axis_gather"]()
        allowed = [jax.export.DisabledSafetyCheck.custom_call("smalti_tpu_kernel")]
        options = {"platforms": ("cpu", "tpu"), "disabled_checks": allowed}
        exported = jax.export.export(jax.jit(function), **options)(*arrays)
    assert "tpu_custom_call" in exported.mlir_module()
    np.testing.assert_array_equal(exported.call(*arrays), expected)


def test_a_library_kernel_is_a_custom_call_too():
    x = np.zeros((8, 128), np.float32)
    found = call_in(lower(lambda x: smalti.jax.call("softmax", x, target="tpu_v6e"), x))
    assert found.body.decode() == smalti.compile("softmax", x, target="tpu_v6e").mlir


def test_a_gpus_target_is_refused_on_the_tpu_platform():
    with smalti.jax.use("sm_80"), pytest.raises(smalti.UsageError, match="tpu platform"):
        lower(*scaled_in_place())
