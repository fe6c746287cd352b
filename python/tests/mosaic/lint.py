"""Rules that jaxlib's verifiers leave to Pallas's lowering or to libtpu.

Passing them doesn't show that libtpu compiles a module: it has more.
"""

import math

import ml_dtypes
import numpy as np

from .control import OPERATIONS
from .elementwise import FLOAT_RELATIONS
from .module import DYNAMIC, Rejected
from .vectors import REDUCTIONS, reduction_kind

GENERATIONS = {"tpu_v5e": 5, "tpu_v5p": 5, "tpu_v6e": 6, "tpu_7x": 7}
VMEM_MIB = {"tpu_v5e": 128, "tpu_v5p": 64, "tpu_v6e": 128, "tpu_7x": 64}
SUBLANES, LANES = 8, 128
SPARSE_LANES = {"tpu_v5p": 8, "tpu_v6e": 8, "tpu_7x": 16}

# The narrowest integer vectors on which JAX's own tests do each of these. Scalars have 32 bits.
NARROWEST = {
    **{f"arith.{stem}{sign}i": 32 for stem in ("div", "rem", "max", "min", "shr") for sign in "su"},
    **dict.fromkeys(["arith.shli", "math.ctlz", "math.ctpop"], 32),
    **dict.fromkeys(["arith.addi", "arith.subi", "arith.muli"], 16),
}


def lint(module, target, arrays):
    """`arrays` are the call's operands and then its results, each with a `shape` and a `dtype`."""
    problems = [*_signature(module, arrays), *_capacity(module, target)]
    for operation in module.walk():
        found = _operation(operation, GENERATIONS[target])
        if module.is_sparse:
            found = _on_subcore(operation, module, SPARSE_LANES[target])
        problems += [f"{operation.name}: {problem}" for problem in found]
    if problems:
        raise Rejected("\n".join(dict.fromkeys(problems)))


def _signature(module, arrays):
    prefetched, windowed, _ = module.arguments()
    count = module.grid.count(DYNAMIC)
    sizes, arrays = arrays[:count], arrays[count:]
    if any(tuple(size.shape) != () or size.dtype != np.int32 for size in sizes):
        yield "the grid's run-time sizes must come first, as scalars of i32"
    if len(arrays) != len(prefetched + windowed) or len(module.windows()) != len(windowed):
        yield "the arguments, the windows and the call's arrays differ in number"
        return
    if len(module.main.attributes.get("dimension_semantics", [])) != len(module.grid):
        yield "the grid and its semantics differ in rank"
    if any(type.space != "smem" for type in prefetched):
        yield "scalar prefetch must be in SMEM"
    windows = [{}] * len(prefetched) + [{} if module.is_sparse else it for it in module.windows()]
    for type, array, window in zip(prefetched + windowed, arrays, windows, strict=True):
        if not _is_same_element(type, np.dtype(array.dtype)):
            yield f"an array of {array.dtype} is passed as {type.element}"
        yield from _window(type, tuple(array.shape), window, module.grid)


def _is_same_element(type, dtype):
    if "int" in dtype.name:
        return type.element == f"i{ml_dtypes.iinfo(dtype).bits}"
    return dtype == type.dtype and type.element != "i1"


def _window(type, shape, window, grid):
    block = type.shape
    if not window:
        if block != shape:
            yield f"an array of {shape} with no window is passed as {block}"
    elif type.space not in ("vmem", "smem") or not grid:
        yield "a window needs a grid, and must be in VMEM or SMEM"
    elif tuple(window["window_bounds"]) != block or len(block) != len(shape):
        yield f"the window {window['window_bounds']} of {shape} is passed as {block}"
    elif "window_kind" in window:
        raise NotImplementedError("a window that is indexed by element")
    elif not _is_legal_block(type, shape):
        yield f"a block of {block} is not aligned in {shape}"


def _is_legal_block(type, shape):
    block = type.shape
    if len(block) == 0:
        return type.space == "smem"
    if len(block) == 1:
        (size,) = block
        is_power = size.bit_count() == 1 and size >= LANES * 32 // type.bits
        return block == shape or size % (SUBLANES * LANES) == 0 or is_power
    axes = zip(block[-2:], shape[-2:], (SUBLANES, LANES), strict=True)
    return all(size == length or size % unit == 0 for size, length, unit in axes)


def _capacity(module, target):
    """A lower bound: one buffer each, with no padding and no spills."""
    _, windowed, scratch = module.arguments()
    allocated = (op.type for op in module.walk() if op.name == "memref.alloca")
    types = [*windowed, *scratch, max(allocated, key=_vmem_bytes, default=None)]
    if sum(map(_vmem_bytes, filter(None, types))) > VMEM_MIB[target] << 20:
        yield f"the buffers don't fit in {VMEM_MIB[target]} MiB of VMEM"


def _vmem_bytes(type):
    return math.prod(type.shape) * type.bits // 8 if type.space == "vmem" else 0


def _operation(operation, generation):
    name, types = operation.name, [operand.type for operand in operation.operands]
    if name not in OPERATIONS:
        yield "the interpreter doesn't know it; add it if stock Pallas emits it"
    for result in operation.results:
        if result.type.kind == "vector" and not result.type.shape:
            yield "a vector needs an axis"
        if result.type.kind == "memref" and result.type.element == "i1":
            yield "memory can't hold masks"
    if name in NARROWEST:
        type = operation.type
        if type.bits < (NARROWEST[name] if type.kind == "vector" else 32):
            yield f"arithmetic on a {type.kind} of {type.element}"

    match name:
        case "tpu.dynamic_gather":
            yield from _gather(operation, *types, generation)
        case "vector.load" | "tpu.strided_load" if types[0].space != "vmem":
            yield "vectors are loaded only from VMEM"
        case "tpu.vector_store" | "vector.store" | "tpu.strided_store":
            if types[1].space != "vmem":
                yield "vectors are stored only to VMEM"
            if types[-1].element == "i1" and types[0].bits != 32:
                yield "a masked store needs 32-bit elements"
        case "memref.load" | "memref.store" if types[name == "memref.store"].space != "smem":
            yield "scalars are loaded and stored only in SMEM"
        case "vector.extract":
            if len(types) > 1 or (operation.type.kind == "scalar" and operation.type.bits != 32):
                yield "only 32-bit scalars can be extracted, and at a constant position"
        case "vector.multi_reduction":
            is_known = reduction_kind(operation) in REDUCTIONS and operation.type.kind == "vector"
            if not is_known or operation.type.element not in ("f32", "bf16", "i32"):
                yield "only sums, maxima and minima of f32, bf16 and i32, into a vector"
        case "arith.cmpf" if operation.attributes["predicate"] not in FLOAT_RELATIONS:
            yield "only `oeq`, `ogt`, `oge`, `olt`, `ole` and `one`"
        case "tpu.iota" if len(operation.type.shape) < 2:
            yield "it needs two axes"
        case "math.ctpop" if operation.type.kind == "scalar":
            yield "it needs a vector"


def _on_subcore(operation, module, lanes):
    """With no layout passes, a vector is one register. One element of it is on its way to a scalar."""
    name, spaces = operation.name, {it.type.space for it in operation.operands} - {None}
    if name not in OPERATIONS:
        yield "the interpreter doesn't know it; add it if stock Pallas emits it"
    for type in (it.type for it in operation.results if it.type.kind == "vector"):
        size = 1 if name == "vector.extract_strided_slice" else lanes
        if "scalar" in module.main.attributes["tpu.core_type"]:
            yield "a scalar subcore has no vectors"
        if type.shape != (size,) or type.bits not in (1, 32):
            yield f"{type.shape} of {type.element} is not a register"
    if ("load" in name or "store" in name) and spaces != {"smem" if "memref" in name else "vmem"}:
        yield "scalars are in SMEM, and vectors in VMEM"


def _gather(operation, source, indices, generation):
    axes, rank = operation.attributes["dimensions"], len(source.shape)
    limits = {rank - 1: LANES, rank - 2: SUBLANES * 32 // source.bits}
    if rank < 2 or len(axes) != 1 or axes[0] not in limits:
        yield "only along one of the last two axes, of at least two"
    elif source.shape[axes[0]] > limits[axes[0]]:
        yield f"an axis of {source.shape[axes[0]]} is longer than a register"
    if source.bits != indices.bits:
        yield f"{source.element} data with {indices.element} indices"
    elif source.bits < 32 and generation < 6:
        yield f"{source.element} data needs a later generation"
