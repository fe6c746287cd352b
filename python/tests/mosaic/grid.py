"""Runs a kernel over its grid, and moves its windows as a TPU's pipeline does."""

import numpy as np

from .control import Interpreter
from .devices import Mesh
from .memory import Reference
from .module import DYNAMIC
from .values import Fault, Value


class Window:
    """An operand's buffer, which is filled or written back only when its block index changes."""

    def __init__(self, type, array, index_map, is_output, written_back):
        self.type, self.array, self.index_map, self.is_output = type, array, index_map, is_output
        # An input may be aliased to an output, and is fetched ahead of that one's writes.
        self.written_back = written_back
        self.index = self.buffer = None
        self.owners = {}

    def move(self, interpreter, arguments, owner):
        shape = self.type.shape
        index = (0,) * len(shape)
        if self.index_map:
            index = tuple(map(int, interpreter.run(self.index_map.regions[0], arguments)))
        if self.is_output and self.owners.setdefault(index, owner) != owner:
            raise Fault(f"two parallel steps have the output block {index}")
        if index == self.index:
            return
        self.leave(interpreter.memory)
        self.index, self.buffer = index, Reference.allocate(shape, self.type.dtype)
        self.starts = [position * size for position, size in zip(index, shape, strict=True)]
        left = np.subtract(self.array.data.shape, self.starts)
        self.sizes = np.clip(left, 1, shape).tolist()
        outside, inside = self.sides()
        if not self.is_output:
            value = interpreter.memory.read(outside)
            value.poison |= self.written_back.part(self.starts, self.sizes).data
            interpreter.memory.write(inside, value)

    def sides(self):
        origin = [0] * len(self.sizes)
        return self.array.part(self.starts, self.sizes), self.buffer.part(origin, self.sizes)

    def leave(self, memory):
        if self.buffer:
            memory.check_writable(self.buffer)
        if self.buffer and self.is_output:
            outside, inside = self.sides()
            memory.write(outside, memory.read(inside))
            self.written_back.part(self.starts, self.sizes).data[...] = True


def run_on_devices(module, operands, results, aliases=None):
    """As `run`, with a list of operands for each device, and a list of results from each."""
    mesh = Mesh(len(operands))
    return mesh.run(lambda it: run(module, operands[it.index], results, aliases, it))


def run(module, operands, results, aliases=None, device=None):
    """Runs a `tpu_custom_call` on arrays, and gives arrays in which poison is masked.

    `results` have a `shape` and a `dtype`, and `aliases` maps a result to the operand whose memory
    it has.
    """
    prefetched, windowed, scratch_types = module.arguments()
    count = module.grid.count(DYNAMIC)
    sizes, operands = iter(operands[:count]), operands[count:]
    grid = [int(next(sizes)) if size == DYNAMIC else size for size in module.grid]
    types = prefetched + windowed
    aliases = {result: operand - count for result, operand in (aliases or {}).items()}
    arrays = [
        Reference(np.array(operand, order="C").view(type.dtype), np.zeros(operand.shape, bool))
        for operand, type in zip(operands, types[: len(operands)], strict=True)
    ]
    for position, (result, type) in enumerate(zip(results, types[len(operands) :], strict=True)):
        fresh = Reference.allocate(result.shape, type.dtype)
        arrays.append(arrays[aliases[position]] if position in aliases else fresh)

    written = {id(a): Reference(np.zeros_like(a.poison), a.poison) for a in arrays}
    windows = {}
    for position, parameters in enumerate(module.windows(), len(prefetched)):
        type, array = types[position], arrays[position]
        if type.space in ("vmem", "smem"):
            index_map = parameters and module.functions[parameters["transform_indices"]]
            is_output = position >= len(operands)
            windows[position] = Window(type, array, index_map, is_output, written[id(array)])

    with np.errstate(all="ignore"):
        if module.is_sparse:
            _run_subcores(module, arrays, scratch_types)
        else:
            interpreter = Interpreter(device or Mesh(1).devices[0])
            _run_steps(interpreter, module, grid, arrays, windows, len(prefetched), scratch_types)
    return [
        np.ma.array(array.data.view(result.dtype), mask=array.poison)
        for array, result in zip(arrays[len(operands) :], results, strict=True)
    ]


def _run_subcores(module, arrays, scratch_types):
    places, body = list(np.ndindex(*module.grid)), module.main.regions[0]
    mesh, each = Mesh(len(places)), len(places) // module.grid[0]
    for subcore in mesh.devices:
        subcore.subcores = mesh.devices[subcore.index // each * each :][:each]
        scratch = map(Reference.scratch, scratch_types)
        for name, memory in zip(body.arguments[len(module.grid) :], [*arrays, *scratch]):
            owner = subcore.subcores[0] if name.type.space == "vmem_shared" else subcore
            subcore.roots[name] = owner.roots.get(name, memory)

    def program(subcore):
        interpreter, place = Interpreter(subcore), places[subcore.index]
        references = [subcore.roots[name] for name in body.arguments[len(place) :]]
        with np.errstate(all="ignore"):
            interpreter.run(body, [*(Value.of(np.int32(it)) for it in place), *references])
        interpreter.memory.check_idle()

    mesh.run(program)


def _run_steps(interpreter, module, grid, arrays, windows, prefetch_count, scratch_types):
    last_owner = None
    semantics = module.main.attributes.get("dimension_semantics", [])
    parallel = [axis for axis, kind in enumerate(semantics) if "parallel" in kind]
    for step in np.ndindex(*grid):
        # Another core may take over wherever a parallel index changes, with scratch of its own.
        owner = tuple(step[axis] for axis in parallel)
        if owner != last_owner:
            interpreter.memory.check_idle()
            scratch, last_owner = [Reference.scratch(type) for type in scratch_types], owner
        indices = [Value.of(np.int32(index)) for index in step]
        for window in reversed(windows.values()):  # Outputs leave before inputs come.
            window.move(interpreter, indices + arrays[:prefetch_count], owner)
        references = [windows[i].buffer if i in windows else a for i, a in enumerate(arrays)]
        names = module.main.regions[0].arguments[len(grid) :]
        interpreter.device.roots.update(zip(names, references + scratch, strict=True))
        interpreter.run(module.main.regions[0], indices + references + scratch)
    interpreter.memory.check_idle()
    for window in windows.values():
        window.leave(interpreter.memory)
