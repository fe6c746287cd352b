"""The call and the Mosaic text of a SparseCore's kernels, beside stock Pallas's."""

import jax
import mosaic
import numpy as np
import pytest
import sparsecore_kernels as kernels
from jax.experimental.pallas import tpu as pltpu
from mosaic import calls
from numpy.testing import assert_array_equal
from test_tpu_custom_call import call_in, calls_in, lower
from test_tpu_devices_text import communication

import smalti.jax

pytestmark = pytest.mark.filterwarnings("ignore:Destination semaphore", "ignore:.*emit_pipeline")
V6E = jax.sharding.AbstractDevice("TPU v6 lite", 1, "tpu")


@pytest.fixture
def _on_v6e():
    with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=V6E)):
        yield


def header(call):
    main = mosaic.parse(call.body).main
    names = "tpu.core_type", "iteration_bounds", "dimension_semantics", "window_params"
    passed = mosaic.parse(call.body).arguments()[1]
    return [main.attributes[name] for name in names], passed


@pytest.mark.usefixtures("_on_v6e")
@pytest.mark.parametrize("case", kernels.WITH_STOCK_TEXT)
def test_the_interpreter_gives_the_reference_for_stock_pallass_text(case):
    function, operands, wanted = case()
    (found,) = calls.lower(function, *operands, target="tpu_v6e").run(*operands, target="tpu_v6e")
    assert_array_equal(found.filled(-1), wanted)


@pytest.mark.usefixtures("_on_v6e")
@pytest.mark.parametrize("case", [*kernels.WITH_STOCK_TEXT, kernels.a_copy_across_kernels])
def test_the_calls_are_stock_pallass(case):
    function, operands, _ = case()
    stock = calls_in(lower(function, *operands))
    with smalti.jax.use("tpu_v6e"):
        ours = calls_in(lower(function, *operands))
    for own, other in zip(ours, stock, strict=True):
        other.config["custom_call_config"].pop("debug_locations", None)
        assert (own.config, own.interface) == (other.config, other.interface)
        assert header(own) == header(other)


def test_a_scalar_subcore_sends_as_in_stock_pallas():
    def shift(x):
        def body(x_hbm, y_hbm, sent, received):
            right = {"x": (jax.lax.axis_index("x") + 1) & 3}
            pltpu.async_remote_copy(x_hbm, y_hbm, sent, received, right).wait()

        return kernels.on_scalar_subcores(body, x, kernels.DMA, kernels.DMA)(x)

    def call():
        mesh = jax.sharding.AbstractMesh((4,), ("x",), abstract_device=V6E)
        mapped = jax.shard_map(shift, mesh=mesh, out_specs=jax.P("x"), check_vma=False)
        x = jax.ShapeDtypeStruct((32, 8), np.int32, sharding=jax.NamedSharding(mesh, jax.P("x")))
        with jax.sharding.use_abstract_mesh(mesh):
            return call_in(lower(mapped, x))

    stock = call()
    stock.config["custom_call_config"].pop("debug_locations", None)
    with smalti.jax.use("tpu_v6e"):
        ours = call()
    assert (ours.config, ours.interface) == (stock.config, stock.interface)
    assert communication(ours.body) == communication(stock.body) != []
