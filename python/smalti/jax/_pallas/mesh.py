"""A TPU's kernel across devices and cores: which one this is, and which one a `device_id` names.

Devices count along the last axis of `shard_map`'s mesh fastest, as on a TPU.
"""

import math
from collections.abc import Hashable, Mapping
from typing import Any

import jax

from .. import _hooks, _internals
from .translator import Translator
from .values import Unsupported, Value, constant, tile

Destination = tuple[Value | None, Value | None]
"""A device and a core. None is this one's own."""


class NeedsMesh(Exception):
    """The kernel reaches other devices, or other cores too, and must be translated as one that does."""

    def __init__(self, *, has_cores: bool) -> None:
        super().__init__()
        self.has_cores = has_cores


def require(t: Translator, what: str, *, has_cores: bool = False) -> None:
    if not t.target.has_remote_operations:
        raise Unsupported(f"{what} on a GPU", "exchange data between kernels instead")
    if not t.reaches_devices or (has_cores and not t.reaches_cores):
        raise NeedsMesh(has_cores=has_cores)


def axes() -> dict[Hashable, int]:
    mesh = jax.sharding.get_abstract_mesh()
    sizes = {name: size for name, size in mesh.shape.items() if name in mesh.manual_axes}
    if sizes and math.prod(sizes.values()) != mesh.size:
        raise Unsupported(
            "a kernel across devices in a `shard_map` over only some of the mesh's axes",
            "make all of them manual",
        )
    return dict(mesh.shape) if sizes else {}


def own_position(t: Translator) -> dict[Hashable, Value]:
    sizes = axes()
    position = t.unravel(tile(t.ir.device_index(), "i32"), list(sizes.values()))
    return dict(zip(sizes, position, strict=True))


def destination(t: Translator, device_id: Any, kind: Any, core: Any = None) -> Destination:
    """`kind` is a `DeviceIdType`."""
    if t.subcores == "vector":
        help = "send it from a scalar subcore, or share memory and use `plsc.subcore_barrier`"
        raise Unsupported("a remote DMA or signal on a vector subcore", help)
    require(t, "a DMA or a signal to another device", has_cores=core is not None)
    device, sizes = None, axes()
    if isinstance(device_id, Mapping):
        position = _named(t, device_id, sizes)
        for name in position.keys() - sizes.keys():
            if core is not None or name not in t.core_axes:
                known = ", ".join(map(repr, [*sizes, *t.core_axes])) or "none"
                help = f"name the core once, and only these axes: {known}"
                raise Unsupported(f"the axis {name!r} in this `device_id`", help)
            require(t, "another core", has_cores=True)
            core = position[name]
        position = own_position(t) | position
        device_id = [position[name] for name in sizes]
    elif device_id is not None and kind.name == "LOGICAL":
        device, device_id = t.index(device_id), None
    if device_id is not None:
        coordinates = jax.tree.leaves(device_id)
        if len(coordinates) != len(sizes):
            raise Unsupported(
                f"a `device_id` of {len(coordinates)} indices in a mesh of {len(sizes)} axes",
                "call the kernel in `jax.shard_map`, and give an index for each axis, or a `dict`",
            )
        for size, index in zip(sizes.values(), coordinates, strict=True):
            device = t.index(index) if device is None else t.offset(t.index(index), device, size)
    if device is None and core is None:
        device = constant(0)
    return device, None if core is None else t.index(core)


def _named(
    t: Translator, device_id: Mapping[Any, Any], sizes: Mapping[Hashable, int]
) -> dict[Hashable, Value]:
    """One index may stand for several of the mesh's axes."""
    position: dict[Hashable, Value] = {}
    for key, index in device_id.items():
        names = key if isinstance(key, tuple) and key not in t.core_axes else (key,)
        if len(names) == 1:
            position[names[0]] = t.index(index)
            continue
        if not all(name in sizes for name in names):
            raise Unsupported(f"one index for the axes {names}", "give the core's axis its own")
        shape = [sizes[name] for name in names]
        first, *others = t.unravel(t.index(index), shape)
        position |= zip(names, [t.apply("rem", first, shape[0]), *others], strict=True)
    return position


def declare(t: Translator, params: dict[str, Any]) -> None:
    """Completes the kernel's header, once its body has been translated."""
    options, tags = params["compiler_params"], t.barrier_tags - {None}
    number = getattr(options, "collective_id", None)
    if t.barrier_tags:
        if len(tags) > 1:
            raise Unsupported("barrier semaphores with different tags", "give a kernel one")
        module = _hooks.lowered_module.get()
        number = _internals.collective_id(module, number, next(iter(tags), None), params)
        if number is None:
            raise Unsupported(
                "`get_barrier_semaphore` in a kernel with no `collective_id`",
                "pass `compiler_params=pltpu.CompilerParams(collective_id=0)`",
            )
    elif not getattr(options, "allow_collective_id_without_custom_barrier", False):
        if number is not None and t.reaches_devices:
            raise Unsupported(
                "a `collective_id` in a kernel with no barrier semaphore",
                "leave it out, and the devices meet as they enter the kernel",
            )
        number = None
    count = math.prod(axes().values()) if t.reaches_devices else 1
    t.ir.set_devices(count, number, getattr(options, "skip_device_barrier", False))
