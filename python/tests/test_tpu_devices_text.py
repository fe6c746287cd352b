"""The call and the Mosaic text of kernels across devices, beside stock Pallas's."""

from functools import partial

import jax
import mosaic
import numpy as np
import pallas_mesh_kernels as kernels
import pytest
from mosaic.grid import run_on_devices
from numpy.testing import assert_array_equal
from test_tpu_custom_call import call_in
from tpu_checks import check_layouts

import smalti.jax

V5P = jax.sharding.AbstractDevice("TPU v5", 2, "tpu")
X = np.arange(4 * 16 * 128, dtype=np.float32).reshape(4, 16, 128)
CASES = {
    "shift": (kernels.shift, np.roll(X, 1, 0)),
    "unmet shift": (
        partial(kernels.shift, distance=-1, skip_device_barrier=True),
        np.roll(X, -1, 0),
    ),
    "ring": (kernels.ring_sum, [X.sum(0)] * 4),
    "tagged ring": (partial(kernels.ring_sum, tag="ring"), [X.sum(0)] * 4),
    "cores": (kernels.swap_halves, None),
    "cores and devices": (partial(kernels.swap_halves, across_devices=True), None),
}


def lowered(function, shape=(4,)):
    if not shape:
        with jax.sharding.use_abstract_mesh(jax.sharding.AbstractMesh((), (), abstract_device=V5P)):
            return jax.jit(lambda x: function(x)).trace(X[0]).lower(lowering_platforms=("tpu",))
    mesh = jax.sharding.AbstractMesh(
        shape, ("x",), (jax.sharding.AxisType.Auto,), abstract_device=V5P
    )
    mapped = jax.shard_map(
        function, mesh=mesh, in_specs=jax.P("x"), out_specs=jax.P("x"), check_vma=False
    )
    return jax.jit(mapped).trace(X.reshape(-1, 128)).lower(lowering_platforms=("tpu",))


def both(function, shape=(4,)):
    with smalti.jax.use("tpu_v5p"):
        ours = call_in(lowered(function, shape))
    stock = call_in(lowered(function, shape))
    stock.config["custom_call_config"].pop("debug_locations", None)
    return ours, stock


def communication(body):
    """Each signal, wait and start of a DMA, with its operands' roles and types."""
    names = "tpu.sem_signal", "tpu.sem_wait", "tpu.enqueue_dma"
    return [
        (it.name, it.attributes.get("operandSegmentSizes"), [x.type for x in it.operands])
        for it in mosaic.parse(body).walk()
        if it.name in names
    ]


@pytest.mark.parametrize(("name", "shape"), [(name, (4,)) for name in CASES] + [("cores", ())])
def test_the_call_is_stock_pallass(name, shape):
    function, wanted = CASES[name]
    ours, stock = both(function, shape)
    assert (ours.config, ours.interface) == (stock.config, stock.interface)
    assert communication(ours.body) == communication(stock.body) != []
    check_layouts(ours.body, "tpu_v5p")
    mosaic.lint(mosaic.parse(ours.body), "tpu_v5p", [X[0], X[0]])
    if wanted is not None:
        for call in ours, stock:
            found = run_on_devices(mosaic.parse(call.body), [[x] for x in X], [X[0]])
            assert_array_equal([y.filled(np.nan) for (y,) in found], wanted)


@pytest.mark.parametrize("without", ["signal left", "wait send"])
def test_the_interpreter_notices_a_missing_signal_or_wait(without):
    module = mosaic.parse(call_in(lowered(partial(kernels.ring_sum, without=without))).body)
    with pytest.raises(mosaic.Fault, match="never end|end at 0"):
        run_on_devices(module, [[x] for x in X], [X[0]])
