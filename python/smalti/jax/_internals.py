"""What smalti needs of JAX that isn't public, and every way in which JAX's releases differ.

To add a release, put it in `RELEASES` and mend what `scripts/jax-newest` finds. To drop one, take it
out and delete the branches that it alone takes. The `jax` extra in pyproject.toml names the same ones.
"""

import re
import warnings
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache
from itertools import chain
from operator import attrgetter
from pathlib import Path
from types import CodeType
from typing import Any, NamedTuple

from smalti._errors import error
from smalti._native import first_frame

RELEASES = ("0.11.2", "0.12.0", "0.12.1", "0.12.2")

_WORKS_WITH = f"smalti.jax works with JAX {', '.join(RELEASES[:-1])} and {RELEASES[-1]}"
_INSTALL = f"`pip install jax=={RELEASES[-1]}`"
# What comes of a name, a parameter or an operand that has moved.
_MISMATCHES = (AttributeError, ImportError, LookupError, TypeError, ValueError)

try:
    import jax
except ModuleNotFoundError as _missing:
    if _missing.name != "jax":
        raise
    raise ModuleNotFoundError(f"smalti.jax needs JAX. Run {_INSTALL}.", name="jax") from None

VERSION: str = jax.__version__


def _numbers(version: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", version)[:3]]


_INSTALLED = _numbers(VERSION)


@cache
def _before(release: str) -> bool:
    return _INSTALLED < _numbers(release)


def check(version: str) -> None:
    """Warns of an untested release in a tested series, and refuses any other."""
    if version in RELEASES:
        return
    problem = f"{_WORKS_WITH}, but this is JAX {version}"
    numbers = _numbers(version)
    if numbers < _numbers(RELEASES[0]) or numbers[:2] > _numbers(RELEASES[-1])[:2]:
        raise ImportError(f"{problem}, whose Pallas differs inside. Run {_INSTALL}.", name=__name__)
    warnings.warn(f"{problem}, so kernels may fail to translate. Run {_INSTALL}.", stacklevel=2)


@contextmanager
def importing() -> Iterator[None]:
    """Blames an untested release for what goes wrong while smalti loads, or hooks into JAX."""
    try:
        yield
    except _MISMATCHES as cause:
        # An error that this module raised has already blamed the release.
        if VERSION in RELEASES or getattr(cause, "name", None) == __name__:
            raise
        raise ImportError(
            f"{_WORKS_WITH}, but this is JAX {VERSION}, which differs inside: {cause}. "
            f"Run {_INSTALL}.",
            name=__name__,
        ) from cause


@contextmanager
def lowering(place: Callable[[], tuple[str, int] | None] = lambda: None) -> Iterator[None]:
    """The same while a kernel is lowered. `place` gives the user's line that was reached."""
    try:
        yield
    except _MISMATCHES as cause:
        if VERSION in RELEASES:
            raise
        message = f"smalti doesn't support JAX {VERSION}, which differs inside: {cause!r}"
        help = f"{_WORKS_WITH}: run {_INSTALL}"
        raise error("unsupported-pallas", message, help, place()) from cause


check(VERSION)

Equation = Any
Jaxpr = Any

with importing():
    from jax._src import cloud_tpu_init, lib, source_info_util, tpu_info
    from jax._src import core as jax_core
    from jax._src.core import Literal, jaxprs_in_params
    from jax._src.custom_batching import custom_vmap_p
    from jax._src.interpreters import mlir
    from jax._src.lib import mosaic_gpu_dialect as mosaic_dialect
    from jax._src.lib.mlir import ir
    from jax._src.lib.mlir.dialects import arith, cf, llvm, memref
    from jax._src.pallas import core as pallas_core
    from jax._src.pallas import einshape, utils
    from jax._src.pallas.mosaic import core as tpu_core
    from jax._src.pallas.mosaic import pipeline
    from jax._src.pallas.mosaic_gpu import core as gpu_core
    from jax._src.pallas.mosaic_gpu import torch as pallas_torch
    from jax._src.pallas.mosaic_gpu.lowering import ModuleContext, mosaic_lowering_rules
    from jax._src.pallas.mosaic_gpu.pallas_call_registration import mpmd_map_mgpu_lowering_rule
    from jax._src.pallas.mosaic_gpu.primitives import _get_barrier_base_index as barrier_index
    from jax._src.pallas.mosaic_gpu.primitives import inline_mgpu_p, wgmma_p
    from jax._src.pallas.mpmd import mpmd_map_p
    from jax._src.pallas.pallas_call import pallas_call_p
    from jax._src.random import prng
    from jax._src.state.indexing import Slice
    from jax._src.state.types import AbstractRef, AccumEffect, TransformedRef, WriteEffect
    from jax.experimental.mosaic.gpu import core as mosaic_core
    from jax.experimental.mosaic.gpu import dialect_lowering, fragmented_array, launch_context
    from jax.experimental.mosaic.gpu import profiler as mosaic_profiler
    from jax.experimental.mosaic.gpu import utils as mosaic_utils

    _unions = gpu_core if _before("0.12.2") else pallas_core

    core: Any = jax_core
    _line_at = lib.xla_client.Traceback.code_addr2line
    KERNEL_PRIMITIVES = (mpmd_map_p, pallas_call_p)
    AccumulatorType = gpu_core.WGMMAAbstractAccumulatorRef
    BarrierType = gpu_core.BarrierType
    ClusterBarrierType = gpu_core.ClusterBarrierType
    GpuMesh = gpu_core.Mesh
    KeyType = prng.KeyTy
    TensorCoreMesh = tpu_core.TensorCoreMesh
    TpuParams = tpu_core.CompilerParams
    UnionType = _unions.AbstractRefUnion
    WarpMesh = gpu_core.WarpMesh
    DMA_SEMAPHORE = tpu_core.dma_semaphore
    RUN_TIME_SIZE = pallas_core.dynamic_grid_dim
    SEMAPHORE = pallas_core.semaphore
    SHARED_UNION_ALIGNMENT: int = gpu_core.SMEM_ALIGNMENT
    TENSOR_UNION_ALIGNMENT: int = gpu_core.TMEM_COL_ALIGNMENT
    EXPANSIONS: dict[str, Callable[..., Any]] = {
        "einshape_lo": lambda x, equation, sizes, **_: einshape._einshape(
            equation, x, **dict(sizes)
        ),
        "erf_inv": utils.erf_inv_lowering_helper,
    }

__all__ = [
    "AbstractRef",
    "Literal",
    "ModuleContext",
    "Slice",
    "TransformedRef",
    "arith",
    "barrier_index",
    "cf",
    "custom_vmap_p",
    "dialect_lowering",
    "fragmented_array",
    "inline_mgpu_p",
    "ir",
    "jaxprs_in_params",
    "launch_context",
    "lib",
    "llvm",
    "memref",
    "mlir",
    "mosaic_core",
    "mosaic_dialect",
    "mosaic_lowering_rules",
    "mosaic_profiler",
    "mosaic_utils",
    "mpmd_map_mgpu_lowering_rule",
    "mpmd_map_p",
    "pallas_torch",
    "tpu_info",
    "wgmma_p",
]

# Where the releases differ.

PRIMITIVE_NAMES = {
    name: f"{name}_p"
    for name in (
        "inline_mgpu",
        "set_max_registers",
        "wgmma_accumulator_deref",
        "wgmma_accumulator_store",
    )
    if _before("0.12.0")
}

SKIPPED_COPY_ARRIVES = _before("0.12.0")
"""Whether `copy_gmem_to_smem` arrives on its barrier even if its predicate is false."""


def bitcast_axis(equation: Equation) -> int:
    """The axis along which `pltpu.bitcast` packs."""
    return -2 if _before("0.12.0") else int(equation.params["dim"])


def sparse_bitcast_type(equation: Equation) -> Any:
    """That of `plsc.bitcast`, where it is a primitive of its own. It packs along the last axis."""
    return equation.params.get("dtype")


def reduction_order(equation: Equation) -> Any:
    """The order that a sum, a maximum or a product asks for, if any. It is new in 0.12.1."""
    order = equation.params.get("reduction_order")
    return None if getattr(order, "name", None) == "unordered" else order


def semaphore_wait(equation: Equation, leaves: Sequence[Any]) -> tuple[Any, ...]:
    """The semaphore, its transforms, the amount, and `decrement` as an operand or a `bool`."""
    operands = tuple(equation.params["args_tree"].unflatten(leaves))
    return operands if _before("0.12.2") else (*operands, equation.params["decrement"])


def pipeline_step(
    equation: Equation, leaves: Sequence[Any]
) -> tuple[list[Any], list[Any], list[Any]]:
    """A `pipeline_body`'s operands before its references, those, and what `program_id` gives in it.

    From 0.12.1 the body is traced with its step in place of `program_id`.
    """
    step, constants, refs = equation.params["in_tree"].unflatten(leaves)
    operands = [*constants, *jax.tree.leaves(step)]
    if not _before("0.12.1"):
        return operands, list(refs), []
    takes_step = equation.params["_explicit_indices"]
    return operands if takes_step else list(constants), list(refs), list(step.index)


class Declaration(NamedTuple):
    """A reference as the user declared it.

    Before 0.12.1, a jaxpr's variable has the tiled shape, and each use starts by undoing the tiling
    and the swizzle. From then on it has the user's shape, and uses carry the user's transforms alone.
    """

    aval: Any
    """With the user's shape."""
    layout: tuple[Any, ...] = ()
    """The tilings, transposes and swizzles that it was declared with, where JAX has kept them."""
    undoing: tuple[Any, ...] = ()
    """The transforms with which its uses start."""

    def own_transforms(self, transforms: Sequence[Any]) -> Sequence[Any]:
        """A use's transforms, as they apply to the user's shape."""
        if tuple(transforms[: len(self.undoing)]) == self.undoing:
            return transforms[len(self.undoing) :]
        return [*self.layout, *transforms]


def declaration(aval: Any, transforms: Sequence[Any] = ()) -> Declaration:
    """Of a type, and its entry in the `ref_transforms` of `run_scoped`."""
    if not _before("0.12.1"):
        return Declaration(aval, tuple(transforms))
    if isinstance(aval, TransformedRef):
        aval, transforms = aval.ref, aval.transforms
    for transform in transforms:
        aval = transform.transform_type(aval)
    # A tensor memory's batch axes are folded by a transform that has no `undo`.
    layout = () if aval.memory_space == gpu_core.TMEM else [t.undo(aval) for t in transforms[::-1]]
    return Declaration(aval, tuple(layout), tuple(transforms))


def tensor_layout(aval: Any) -> str | None:
    """The member of `TMEMLayout` that an array was declared with, if it is one with no parameters."""
    fixed = (it for it in gpu_core.TMEMLayout if it.name != "M64_COLLECTIVE_LAYOUT")
    return next((it.name for it in fixed if it.to_mgpu() == aval.layout), None)


def block_declaration(mapping: Any) -> Declaration:
    """Of the block that a `BlockMapping` picks."""
    return declaration(mapping.ref_aval if _before("0.12.1") else mapping.block_aval)


def union_groups(union: Declaration) -> list[dict[Hashable, Declaration]]:
    """Each group's members, by the transform that picks one from the union."""

    def leaves(tree: Any) -> Any:
        return jax.tree.leaves(tree, is_leaf=lambda x: isinstance(x, TransformedRef))

    layouts = iter(union.layout)
    return [
        {
            picked.transforms[0]: declaration(member, next(layouts, ()))
            for member, picked in zip(leaves(members), leaves(picks), strict=True)
        }
        for members, picks in zip(
            union.aval.refs, _unions.flatten_ref_union(union.aval), strict=True
        )
    ]


# What is the same in all of them.

ASK_FOR_KERNELS = ("jax.experimental.pallas.ops.", "jax._src.gpu_info.")
"""The parts of JAX that ask about a device only in order to choose or size a kernel."""

KERNEL_PARAMS = {"interpret", "compiler_params", "input_output_aliases", "out_avals"}
"""Only the equations of `KERNEL_PRIMITIVES` have all these."""

SEARCHES_FOR_XLA = {
    "get_intermediate_shardings",
    "jaxpr_has_prim_requiring_devices",
    "jaxpr_transfer_mem_kinds",
}
"""The functions with which JAX searches a program, through `core.subjaxprs`, before it lowers it."""

# A hundred of JAX's frames may come before the user's, and a set is faster than JAX's own cache.
_jax_files: set[str] = set()


def lower_inline(ctx: Any, jaxpr: Jaxpr, operands: Sequence[Any]) -> Any:
    """As a lowering rule whose equation stands for a jaxpr with no constants."""
    results, tokens = mlir.jaxpr_subcomp(
        *(ctx.module_context, jaxpr, ctx.name_stack, ctx.tokens_in, (), *operands),
        dim_var_values=ctx.dim_var_values,
        const_lowering=ctx.const_lowering,
        outer_traceback=None,
    )
    ctx.set_tokens_out(tokens)
    return results


def debug_checks_enabled() -> bool:
    return bool(pallas_core.debug_checks_enabled())


def place_of(equation: Equation) -> tuple[str, int] | None:
    """The innermost line outside JAX that led to the equation."""
    frame = user_frame(equation)
    return frame and (frame[0].co_filename, _line_at(*frame))


def user_frame(equation: Equation) -> tuple[CodeType, int] | None:
    """The code and the instruction at that line."""
    traceback = equation.source_info.traceback
    if traceback is None:
        return None
    return first_frame(traceback.raw_frames(), source_info_util.is_user_filename, _jax_files)


def _frames(equation: Equation) -> list[tuple[CodeType, int]]:
    """From the innermost."""
    traceback = equation.source_info.traceback
    return list(zip(*traceback.raw_frames(), strict=True)) if traceback else []


def _is_users(code: CodeType) -> bool:
    return code.co_filename not in _jax_files and source_info_util.is_user_filename(
        code.co_filename
    )


def is_from_library(equation: Equation, jaxpr: Jaxpr) -> bool:
    """Whether it calls a compiled function of `jax.numpy` or the like, with arrays alone."""
    is_pure_call = equation.primitive.name == "jit" and not equation.effects
    return is_pure_call and definition_of(jaxpr) is None


def is_in_error_function(equation: Equation) -> bool:
    """Whether it is part of JAX's formula for a relative of `erf`, such as its derivative."""
    folder = Path(jax.__file__).parent / "_src" / "lax"
    return any(Path(code.co_filename) == folder / "erf.py" for code, _ in _frames(equation))


def kernel_place(params: dict[str, Any]) -> tuple[str, int] | None:
    return next(filter(None, map(first_place, jaxprs_in_params(params))), None)


def inline_mgpu_in(params: dict[str, Any]) -> Equation | None:
    """The first use of `inline_mgpu` in the jaxprs among these parameters, at any depth."""
    for jaxpr in jaxprs_in_params(params):
        for equation in jaxpr.eqns:
            found = equation if equation.primitive is inline_mgpu_p else None
            if found := found or inline_mgpu_in(equation.params):
                return found
    return None


def has_jaxprs(equation: Equation) -> bool:
    return any(True for _ in jaxprs_in_params(equation.params))


def argument_names(jaxpr: Jaxpr) -> Sequence[str]:
    """Of its last inputs, as the traced function has them: `x_ref`, `pair[0]`, `['key']` or nothing."""
    # JAX's wrappers have `*args` where a kernel closes over references, and keywords under `vmap`.
    return [
        "" if not name or name.startswith("args[") else name.removeprefix("scratch_ref_kwargs")
        for name in jaxpr.debug_info.arg_names or ()
    ]


def scratch_scope(kernel: Jaxpr) -> Equation | None:
    """The `run_scoped` in which `plgpu.kernel` calls the user's function."""
    if kernel.debug_info.func_filename != gpu_core.__file__:
        return None
    return next((it for it in kernel.eqns if it.primitive.name == "run_scoped"), None)


def kernel_code(body: Jaxpr) -> CodeType | None:
    """The user's function that such a scope calls, if it has left an equation."""
    definition, found = definition_of(body), None
    first = next(filter(place_of, body.eqns), None)
    for code, _ in _frames(first) if first else ():
        if (code.co_filename, code.co_firstlineno) == definition:
            return code
        if code.co_filename == gpu_core.__file__ and code.co_name == "batched_body":
            return found
        found = code if _is_users(code) else found
    return None


def first_place(jaxpr: Jaxpr) -> tuple[str, int] | None:
    """The first line of a kernel's own, which may be deep in what JAX wraps around it."""
    for equation in jaxpr.eqns:
        inner = map(first_place, jaxprs_in_params(equation.params))
        if place := place_of(equation) or next(filter(None, inner), None):
            return place
    return None


def definition_of(jaxpr: Jaxpr) -> tuple[str, int] | None:
    """Where the function that it was traced from starts, unless that is one of JAX's."""
    file, line = jaxpr.debug_info.func_filename, jaxpr.debug_info.func_lineno
    return (file, line) if file and line and source_info_util.is_user_filename(file) else None


def used_variables(jaxpr: Jaxpr) -> set[Any]:
    atoms = chain(jaxpr.outvars, *map(attrgetter("invars"), jaxpr.eqns))
    return {atom for atom in atoms if type(atom) is not Literal}


def written_inputs(code: Jaxpr | Equation) -> set[Any]:
    return {e.input for e in code.effects if isinstance(e, WriteEffect | AccumEffect)}


def is_semaphore(aval: Any) -> bool:
    """Of either kind."""
    return issubclass(aval.dtype.type, SEMAPHORE | DMA_SEMAPHORE)


def sparse_core_settings(cores: int) -> dict[str, Any]:
    """What a `tpu_custom_call` needs to run on so many SparseCores, as this release spells it."""
    own: dict[str, Any] = {"tiling": "TILING_SPARSE_CORE"}
    settings: dict[str, Any] = {"sparse_core_config": own}
    if _before("0.12.2"):
        settings["device_type"] = "DEVICE_TYPE_SPARSECORE"
    has_ids = not _before("0.12.1") or (
        not _before("0.12.0") and cloud_tpu_init.is_libtpu_at_least("0.0.50")
    )
    if cores == 1 and not has_ids:
        settings["megachip_parallelism_config"] = {"cores": ["0"]}
    elif cores == 1:
        own["core_ids"] = ["0"]
    return settings


def space_name(space: Any) -> str:
    """Such as `vmem`, whichever core's it is."""
    return str(space.memory_space if isinstance(space, pallas_core.CoreMemorySpace) else space)


def pipeline_jaxpr(equation: Equation, axes: dict[Any, int]) -> Jaxpr:
    """The loop and the DMAs that an `emit_pipeline` stands for, in a kernel with these axes."""
    return pipeline.emit_pipeline_to_jaxpr(
        [x.aval for x in equation.invars],
        grid_names=tuple(axes),
        grid_sizes=tuple(axes.values()),
        **equation.params,
    )


def pipeline_sizes(equation: Equation, operands: Sequence[Any]) -> list[Any]:
    """What `num_programs` gives in an `emit_pipeline`. From 0.12.1 it is resolved while tracing."""
    if not _before("0.12.1"):
        return []
    mapping = equation.params["grid_mapping"]
    given = iter(equation.params["args_tree"].unflatten(operands).dynamic_grid_spec)
    sizes = [next(given) if pallas_core.is_dynamic_dim(it) else it for it in mapping.grid]
    return [size for axis, size in enumerate(sizes) if axis not in mapping.vmapped_dims]


def scan_arity(equation: Equation) -> tuple[int, int]:
    """How many of a scan's operands are constant, and how many are carried."""
    constants, carried, _ = equation.params["ft_in"].unpack()
    return len(constants), len(carried)


def key_shape(dtype: Any) -> tuple[int, ...]:
    """Of the words of one `jax.random` key."""
    return tuple(dtype._impl.key_shape)


def on_key_data(equation: Equation, x: Any, *others: Any) -> Any:
    """What a primitive that makes or uses keys computes, with their words in place of keys."""
    params, first = equation.params, equation.invars[0].aval
    impl = params.get("impl") or first.dtype._impl
    match equation.primitive.name:
        case "random_seed":
            return prng.random_seed_impl_base(x, impl=impl)
        case "random_split":
            return prng.random_split_impl_base(impl, x, first.ndim, shape=params["shape"])
        case "random_fold_in" if impl.name == "pallas_tpu" and not equation.outvars[0].aval.shape:
            # Unlike the others, it takes and gives a key.
            return prng.random_unwrap(impl.fold_in(prng.random_wrap(x, impl=impl), *others))
        case "random_fold_in":
            return prng.random_fold_in_impl_base(impl, x, others[0], first.shape)
        case name:
            own = {it: params[it] for it in ("bit_width", "shape", "num_streams") if it in params}
            return getattr(prng, f"{name}_impl_base")(impl, x, first.ndim, **own)


def failed_checks(failure: Any) -> list[tuple[Any, str]]:
    """The condition under which each check of a `checkify` error fails, and its message."""
    checks = []
    for effect, condition in failure._pred.items():
        for tree in failure._metadata.values():
            exception = jax.tree.unflatten(tree, failure._payload[effect])
            checks.append((condition, exception.fmt_string))
    return checks


def named_mesh_axes(params: dict[str, Any]) -> tuple[str, ...]:
    """The axes of the devices' mesh that a kernel names."""
    effects = chain.from_iterable(it.effects for it in jaxprs_in_params(params))
    named = {it.name for it in effects if isinstance(it, jax_core.NamedAxisEffect)}
    return tuple(sorted(named.intersection(jax.sharding.get_abstract_mesh().axis_names), key=str))


def collective_id(module: Any, given: int | None, tag: Hashable, params: dict[str, Any]) -> Any:
    """For a kernel with a barrier semaphore: its own, or the one that JAX assigns it, or None."""
    mode = jax.config.jax_pallas_auto_assign_collective_ids
    if given is not None and mode != "override":
        return given
    if tag is None and mode not in ("yes", "override"):
        return None
    skips = getattr(params["compiler_params"], "skip_device_barrier", False)
    own = ("module", *jaxprs_in_params(params)) if tag is None else ("tag", tag)
    return module.pallas_collective_id_mapping.get_or_allocate_id((*own, skips))[0]
