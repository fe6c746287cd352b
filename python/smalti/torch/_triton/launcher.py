"""Launches a compiled kernel on the simulator."""

import functools
import linecache
import os
import re
import sys
import threading
from dataclasses import dataclass
from typing import Any

import torch

from smalti import _native
from smalti._errors import error

from .. import _options
from . import arguments, internals, storages, tables
from .arguments import Descriptor, Parameter, Tensor

_NULL = bytes(8)
_INDUCTORS = re.compile(r"triton_(poi|red|per|spl|for|tem)_")
"""The names of the kernels that Inductor writes."""

_stream = threading.Lock()
"""Launches from several threads take turns, since each has its tensors' memory to itself."""


@dataclass(frozen=True)
class Shape:
    """What all of a kernel's launches have in common."""

    entry: str
    threads: int
    blocks_per_cluster: int
    shared_bytes: int
    is_cooperative: bool
    multiprocessors: int


class Program:
    """A kernel's PTX, which stands where Triton has a handle of the CUDA driver's."""

    def __init__(self, name: str, ptx: str) -> None:
        self.name, self.ptx = name, ptx
        self._files = dict(re.findall(r'^\s*\.file\s+(\d+)\s+"(.*)"', ptx, re.MULTILINE))

    def load(self, shape: Shape) -> _native.TritonKernel:
        # A notebook's cells are in no file.
        missing = [file for file in self._files.values() if not os.path.exists(file)]
        sources = [(file, text) for file in missing if (text := "".join(linecache.getlines(file)))]
        return _native.TritonKernel(f"{self.name}.ptx", self.ptx, shape, sources)

    @functools.cached_property
    def _lines(self) -> set[tuple[str, int]]:
        places = re.findall(r"(?:\.loc|inlined_at)\s+(\d+)\s+(\d+)", self.ptx)
        return {(self._files[file], int(line)) for file, line in places} | {(f"{self.name}.ptx", 0)}

    def has_line_of(self, allowance: str) -> bool:
        return any(_native.TritonKernel.allows(allowance, *line) for line in self._lines)


class Launcher:
    """Triton makes one for each compiled kernel, and calls it for each launch."""

    def __init__(self, source: Any, metadata: Any) -> None:
        self._signature = [(str(name), kind) for name, kind in source.signature.items()]
        self._metadata = metadata
        self._kernel: _native.TritonKernel | None = None

    @internals.hide_from_dynamo
    def __call__(
        self,
        x: int,
        y: int,
        z: int,
        stream: int,
        program: Program,
        packed: object,
        about: object,
        enter_hook: Any,
        exit_hook: Any,
        *values: Any,
    ) -> None:
        if enter_hook is not None:
            enter_hook(about)
        if min(x, y, z) < 0:
            raise error("bad-arguments", f"the grid is {x, y, z}", "give it no negative size")
        if x and y and z:
            scratch = self._scratch(x * y * z)
            with internals.without_torch_functions():
                self._launch(program, [x, y, z], values, scratch)
        if exit_hook is not None:
            exit_hook(about)

    def _scratch(self, programs: int) -> torch.Tensor | None:
        """Where a kernel keeps the tensor maps that it makes."""
        metadata = self._metadata
        size = programs * metadata.num_ctas * metadata.global_scratch_size
        if not size:
            return None
        # A program that sets no allocator must fail here too. But the CPU's doesn't align enough.
        internals.scratch_allocator()(size, metadata.global_scratch_align, 0)
        with internals.without_torch_functions():
            room = torch.zeros(size + metadata.global_scratch_align, dtype=torch.uint8)
            return room[-room.data_ptr() % metadata.global_scratch_align :][:size]

    def _launch(self, program: Program, grid: list[int], values: Any, scratch: Any) -> None:
        metadata, chosen = self._metadata, _options.current()
        if self._kernel is None:
            shape = Shape(
                metadata.name,
                32 * metadata.num_warps,
                metadata.num_ctas,
                metadata.shared,
                metadata.launch_cooperative_grid,
                chosen.hardware.multiprocessors,
            )
            self._kernel = program.load(shape)
        forms = iter(getattr(metadata, "tensordesc_meta", None) or ())
        named: list[tuple[str, Parameter]] = [
            (getattr(parameter, "name", name), parameter)
            for (name, kind), value in zip(self._signature, values, strict=True)
            for parameter in arguments.flatten(name, kind, value, forms)
        ]
        if _INDUCTORS.match(metadata.name):
            named = [(name, _widened(parameter)) for name, parameter in named]
        has_addresses = getattr(metadata, "makes_pointers", True) or any(
            isinstance(parameter, arguments.Address) for _, parameter in named
        )
        tabled = tables.reachable(named) if has_addresses else []
        storages.save(tensor.storage for tensor in tabled)
        parameters = [parameter for _, parameter in named]
        # The last is for Triton's profiler.
        parameters += [arguments.pointer("global scratch", scratch), _NULL]
        with _stream:
            simulation = chosen.simulation_of(program.has_line_of)
            printed, filled = self._kernel.launch(grid, parameters, tabled, simulation)
        if printed:
            sys.stdout.write(printed)
        for parameter in parameters if filled else ():
            tensor = parameter.base if isinstance(parameter, Descriptor) else parameter
            if isinstance(tensor, Tensor) and tensor.name in filled and _is_whole(tensor):
                storages.declare_written(tensor.storage)


def _widened(parameter: Parameter) -> Parameter:
    """The rest of a view's storage, which a graph may reach through `as_strided`."""
    if not isinstance(parameter, Tensor) or not parameter.address:
        return parameter
    room = parameter.storage.data_ptr() + parameter.storage.nbytes() - parameter.address
    return parameter._replace(shape=[room // parameter.element_bytes], strides=[1])


def _is_whole(tensor: Tensor) -> bool:
    steps = sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.strides))
    # A view of a wider type has looked only for longer runs of poison.
    has_seen_all = tensor.poison_bytes == storages.poison_bytes(tensor.storage)
    return has_seen_all and bool(tensor.element_bytes * (steps + 1) == tensor.storage.nbytes())
