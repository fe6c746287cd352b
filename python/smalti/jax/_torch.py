"""Pallas's `as_torch_kernel`: a JAX function's kernel, as a call of `smalti.torch`'s operator.

The function is lowered for CUDA, and its StableHLO becomes a list of steps on tensors. Besides the kernel,
that has only what JAX and smalti put around it: constants, changes of shape, and conversions.
"""

import functools
import json
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np

import smalti
from smalti import _native
from smalti._errors import error

from . import _ffi, _internals, _options
from ._internals import ir

type Step = Callable[..., Sequence[Any]]

_DTYPES = {
    "i1": "bool",
    **{f"i{bits}": f"int{bits}" for bits in (8, 16, 32, 64)},
    **{f"ui{bits}": f"uint{bits}" for bits in (8, 16, 32, 64)},
    **{f"f{bits}": f"float{bits}" for bits in (16, 32, 64)},
    "bf16": "bfloat16",
    "f8E4M3FN": "float8_e4m3fn",
    "f8E5M2": "float8_e5m2",
    "f8E8M0FNU": "float8_e8m0fnu",
}
_HELP = "keep only the kernel in the function, and do the rest with PyTorch"


def register() -> None:
    stock = _internals.pallas_torch._compile_fn

    def compile_fn(fn: Callable[..., Any], types: Any) -> Any:
        options = _options.current()
        if options is None:
            return stock(fn, types)
        leaves, tree = jax.tree.flatten(types)
        return _compile(fn, tuple(leaves), tree, options)

    _internals.pallas_torch._compile_fn = compile_fn


@functools.lru_cache(maxsize=256)
def _compile(
    fn: Callable[..., Any], leaves: tuple[Any, ...], tree: Any, options: _options.Options
) -> Callable[..., Any]:
    if options.platform != "cuda":
        message = f"`as_torch_kernel` can't compile for {options.target}"
        raise error("bad-arguments", message, "pass a GPU's `target`, such as sm_90a")
    for leaf in leaves:
        if jax.dtypes.canonicalize_dtype(leaf.dtype) != leaf.dtype:
            message = f"a tensor is {leaf.dtype}, and JAX narrows its arrays to 32 bits"
            help = 'convert it, or call `jax.config.update("jax_enable_x64", True)` first'
            raise error("input-mismatch", message, help)
    import torch

    traced = jax.jit(fn, keep_unused=True).trace(*tree.unflatten(leaves))
    module = traced.lower(lowering_platforms=("cuda",)).compiler_ir()
    with module.context:
        functions = {it.name.value: it for it in module.body if it.operation.name == "func.func"}
        main = _function(functions, "main")
        if (count := _count_kernels(functions, "main")) != 1:
            message = f"`as_torch_kernel` takes a function of one kernel, and this has {count}"
            raise error("unsupported-pallas", message, "wrap each kernel by itself")
    results = jax.tree.structure(traced.out_info)

    def apply(*arguments: Any) -> Any:
        tensors = jax.tree.leaves(arguments)
        return results.unflatten(main(tensors or [torch.empty(0)], *tensors))

    return apply


def _count_kernels(functions: dict[str, Any], name: str) -> int:
    count = 0
    for operation in functions[name].body.blocks[0].operations:
        if "callee" in operation.attributes:
            count += _count_kernels(functions, operation.attributes["callee"].value)
        elif "call_target_name" in operation.attributes:
            count += operation.attributes["call_target_name"].value == _ffi.CALL_NAMES["cuda"]
    return count


def _function(functions: dict[str, Any], name: str) -> Step:
    """Every step takes the user's tensors first, which say where it runs, and then its operands."""
    [block] = functions[name].body.blocks
    *operations, last = block.operations
    slots = {value: at for at, value in enumerate(block.arguments)}
    steps = []
    for operation in operations:
        steps.append((_step(functions, operation), [slots[it] for it in operation.operands]))
        slots |= {value: at for at, value in enumerate(operation.results, len(slots))}
    returned = [slots[it] for it in last.operands]

    def run(given: Sequence[Any], *arguments: Any) -> list[Any]:
        values = list(arguments)
        for step, operands in steps:
            values += step(given, *(values[at] for at in operands))
        return [values[at] for at in returned]

    return run


def _step(functions: dict[str, Any], operation: Any) -> Step:
    import torch

    name, attributes = operation.operation.name.removeprefix("stablehlo."), operation.attributes
    if name == "func.call":
        return _function(functions, attributes["callee"].value)
    if name == "custom_call":
        name = attributes["call_target_name"].value
    if name == _ffi.CALL_NAMES["cuda"]:
        return _kernel(operation)
    if len(operation.results) != 1 or not isinstance(operation.result.type, ir.RankedTensorType):
        raise _refusal(name)
    shape, element = operation.result.type.shape, str(operation.result.type.element_type)
    if element not in _DTYPES:
        raise error("unsupported-pallas", f"PyTorch has no tensors of {element}", _HELP)
    dtype = getattr(torch, _DTYPES[element])
    match name:
        case "AllocateBuffer":
            return lambda given: [given[0].new_empty(shape, dtype=dtype)]
        case "constant" if attributes["value"].is_splat:
            number = attributes["value"].get_splat_value().value
            return lambda given: [given[0].new_full(shape, number, dtype=dtype)]
        case "reshape":
            return lambda _, x: [x.reshape(shape)]
        case "transpose":
            axes = list(attributes["permutation"])
            return lambda _, x: [x.permute(axes)]
        case "broadcast_in_dim":
            axes = list(attributes["broadcast_dimensions"])
            sizes = dict(zip(axes, operation.operands[0].type.shape, strict=True))
            order = np.argsort(axes).tolist()
            padded = [sizes.get(axis, 1) for axis in range(len(shape))]
            return lambda _, x: [x.permute(order).reshape(padded).expand(shape).contiguous()]
        # XLA saturates where a float becomes an integer or has 8 bits, and PyTorch doesn't.
        case "convert" if _converts_alike(str(operation.operands[0].type.element_type), element):
            return lambda _, x: [x.to(dtype)]
    raise _refusal(name)


def _refusal(name: str) -> smalti.Error:
    message = f"`as_torch_kernel` can't run `{name}` outside a kernel"
    return error("unsupported-pallas", message, _HELP)


def _converts_alike(source: str, result: str) -> bool:
    return "f" not in source if "f" not in result else not result.startswith("f8")


def _storage(tensor: Any) -> int:
    return int(tensor.untyped_storage().data_ptr())


def _kernel(operation: Any) -> Step:
    from smalti.torch._call import call_compiled

    text = operation.attributes["mhlo.backend_config"][_native.XLA_ATTRIBUTE].value
    description, (kernel, native) = json.loads(text), _native.read_description(text)
    compiled = smalti.Compiled(smalti.Kernel(kernel), description["target"], native)
    options = {key: description[key] for key in ("checks", "numerics", "keep_going", "allow")}
    taken = [param for param in compiled.params if param.access != "out"]
    spare = len(operation.results) - len(compiled.kernel.outputs)

    def run(given: Sequence[Any], *operands: Any) -> list[Any]:
        inputs = [it for it, param in zip(operands, taken, strict=True) if param.access != "zeroed"]
        outputs = call_compiled(compiled, inputs, given[0], options)
        # As with Mosaic, a kernel that writes an operand changes that tensor.
        before = dict(zip(compiled.kernel.inputs, inputs, strict=True))
        for param, output in zip(compiled.kernel.outputs, outputs, strict=True):
            if param.access == "inout" and _storage(before[param]) in map(_storage, given):
                before[param].copy_(output)
        return [*outputs, *[None] * spare]

    return run
