"""Follows which of a Dynamo graph's tensors are on the GPU. The graph itself is for the CPU throughout."""

from functools import partial
from typing import Any

import torch

from . import cuda, internals, mode, storages
from .patches import Patches

_SIDE = "smalti_is_on_gpu"


def _holds_tensors(node: Any) -> bool:
    value = node.meta.get("example_value")
    return isinstance(value, torch.Tensor) or (
        isinstance(value, (list, tuple)) and bool(storages.tensors_in(value))
    )


def _is_real_on_gpu(tensor: Any) -> bool:
    with internals.without_torch_functions():
        return storages.is_on_gpu(tensor)


def _is_on(gpu: bool, tensor: Any) -> bool:
    return _is_real_on_gpu(tensor) == gpu


def _is_on_gpu(node: Any) -> bool:
    """The inputs of an inner graph, such as a custom `Function`'s, are taken to be."""
    if argument := node.meta.get("grapharg"):
        return _is_real_on_gpu(argument.example)
    return bool(node.meta.get(_SIDE, node.op in ("placeholder", "get_attr")))


def _destination(method: str, args: Any, kwargs: Any) -> bool | None:
    """Whether a method moves its tensor to the GPU or to the CPU, if it names either."""
    if method in ("cuda", "cpu"):
        return method == "cuda"
    where = args[1] if len(args) > 1 else kwargs.get("device", kwargs.get("other"))
    if method not in ("to", "type_as") or where is None or isinstance(where, torch.dtype):
        return None
    return _is_on_gpu(where.node) if isinstance(where, torch.fx.Proxy) else mode.names_gpu(where)


def _add(
    add: Any, tracer: Any, kind: str, target: Any, args: Any, kwargs: Any, *rest: Any, **more: Any
) -> Any:
    side = _destination(target, args, kwargs) if kind == "call_method" else None
    if side is not None:
        # A move between devices copies, even where nothing else changes.
        copies = {"copy": True} if side != _is_on_gpu(args[0].node) else {}
        if target in ("cuda", "cpu"):
            args, kwargs = (
                (args[0], "cpu"),
                {it: kwargs[it] for it in {"memory_format"} & {*kwargs}},
            )
        elif len(args) > 1 and mode.names_gpu(args[1]):
            args = (args[0], "cpu", *args[2:])
        target, kwargs = "to", {**kwargs, **copies}
    if kwargs and kwargs.get("device") is not None:
        side = mode.names_gpu(kwargs["device"])
        kwargs = {**kwargs, "device": "cpu"} if side else kwargs
    proxy = add(tracer, kind, target, args, kwargs, *rest, **more)
    if kind.startswith("call"):
        inputs = [it for it in proxy.node.all_input_nodes if _holds_tensors(it)]
        is_in_place = kind == "call_method" and target.endswith("_")
        inherited = any(map(_is_on_gpu, inputs[:1] if is_in_place else inputs))
        proxy.node.meta[_SIDE] = inherited if side is None else side
    return proxy


def _answering(answer: object) -> Any:
    def attribute(original: Any, variable: Any, translator: Any) -> Any:
        is_cpu = variable.device is not None and variable.device.type == "cpu"
        if is_cpu and _is_on_gpu(variable.proxy.node):
            return internals.ConstantVariable.create(answer)
        return original(variable, translator)

    return attribute


def _compile(compile: Any, output: Any, module: Any, *rest: Any) -> Any:
    """Whatever the back end, its function runs under the mode, and only for inputs on these sides."""
    for node in module.graph.find_nodes(op="placeholder"):
        argument = node.meta.get("grapharg")
        if argument and argument.source and _holds_tensors(node):
            internals.guard(argument.source, partial(_is_on, _is_on_gpu(node)))
    [results] = module.graph.output_node().args
    sides = [isinstance(it, torch.fx.Node) and _is_on_gpu(it) for it in results]
    compiled = compile(output, module, *rest)

    def run(*inputs: Any) -> Any:
        with mode.entered():
            outputs = compiled(*inputs)
        with internals.without_torch_functions():
            for tensor, side in zip(outputs, sides, strict=True):
                storages.place(tensor, side, except_for=inputs)
        return outputs

    return run


def hook(patches: Patches) -> None:
    patches.wrap(*internals.ADD_TO_GRAPH, _add)
    patches.wrap(*internals.COMPILE_GRAPH, _compile)
    patches.wrap(internals.TensorVariable, "method_attr_device", _answering(cuda.DEVICE))
    patches.wrap(internals.TensorVariable, "method_attr_is_cuda", _answering(True))
