"""Lowers a JAX function for the TPU platform, on the CPU, and takes out its kernel."""

import base64
import json
from dataclasses import dataclass

import jax
from jax.sharding import AbstractDevice, AbstractMesh, use_abstract_mesh
from jaxlib.mlir.dialects.stablehlo import OutputOperandAlias
from jaxlib.mlir.ir import WalkResult

from . import lint, parse, run

DEVICE_KINDS = {
    "tpu_v5e": "TPU v5 lite",
    "tpu_v5p": "TPU v5p",
    "tpu_v6e": "TPU v6 lite",
    "tpu_7x": "TPU7x",
}


@dataclass
class CustomCall:
    body: bytes
    results: list
    aliases: dict

    def run(self, *operands, target="tpu_v5e"):
        module = parse(self.body)
        lint(module, target, [*operands, *self.results])
        return run(module, operands, self.results, self.aliases)


def lower(function, *arrays, target="tpu_v5e"):
    """The one `tpu_custom_call` in `function`, which must give that call's results as they are."""
    device = AbstractDevice(device_kind=DEVICE_KINDS[target], num_cores=1, platform="tpu")
    with use_abstract_mesh(AbstractMesh((), (), abstract_device=device)):
        lowered = jax.jit(function).trace(*arrays).lower(lowering_platforms=("tpu",))
    (call,) = _custom_calls(lowered.compiler_ir())
    config = json.loads(call.attributes["backend_config"].value)["custom_call_config"]
    return CustomCall(
        base64.b64decode(config["body"]), jax.tree.leaves(lowered.out_info), _aliases(call)
    )


def _custom_calls(module):
    found = []

    def visit(operation):
        if operation.name == "stablehlo.custom_call":
            found.append(operation.opview)
        return WalkResult.ADVANCE

    module.operation.walk(visit)
    return found


def _aliases(call):
    aliases = map(OutputOperandAlias, call.output_operand_aliases or [])
    return {sum(alias.output_tuple_indices): alias.operand_index for alias in aliases}
