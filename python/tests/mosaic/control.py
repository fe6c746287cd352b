"""Runs blocks of operations, with their loops and branches."""

import numpy as np

from . import devices, elementwise, subcores, vectors  # noqa: F401 (they add their rules)
from .memory import Memory
from .module import DYNAMIC
from .values import RULES, Fault, Value, rule


class Interpreter:
    def __init__(self, device):
        self.device = device
        self.memory = Memory()
        self.values = {}

    def run(self, block, arguments=()):
        """Gives the operands of the block's last operation."""
        self.values.update(zip(block.arguments, arguments, strict=True))
        *body, terminator = block.operations
        for operation in body:
            operands = [self.values[name] for name in operation.operands]
            results = RULES[operation.name](self, operation, *operands)
            if operation.results:
                results = results if isinstance(results, list) else [results]
                for name, result in zip(operation.results, results, strict=True):
                    sizes = zip(name.type.shape, result.data.shape, strict=True)
                    shape = tuple(own if size == DYNAMIC else size for size, own in sizes)
                    found = result.data.shape, result.poison.shape, result.data.dtype
                    assert found == (shape, shape, name.type.dtype), operation
                    self.values[name] = result
        return [self.values[name] for name in terminator.operands]


@rule("scf.if")
def branch(interpreter, operation, condition):
    block = operation.regions[0 if int(condition) else 1]
    return block and interpreter.run(block)


@rule("scf.for")
def for_loop(interpreter, operation, start, end, step, *carried):
    for index in range(int(start), int(end), int(step)):
        index = Value.of(np.array(index, start.data.dtype))
        carried = interpreter.run(operation.regions[0], [index, *carried])
    return list(carried)


@rule("scf.while")
def while_loop(interpreter, operation, *carried):
    while True:
        condition, *passed = interpreter.run(operation.regions[0], carried)
        if not int(condition):
            return passed
        carried = interpreter.run(operation.regions[1], passed)


@rule("tpu.region")
def scope(interpreter, operation):
    return interpreter.run(operation.regions[0])


@rule("cf.assert")
def check(_, operation, condition):
    if not int(condition):
        raise Fault(f"an assertion failed: {operation.attributes['msg']}")


@rule("tpu.trace_start", "tpu.trace_stop", "tpu.log")
def ignore(*_):
    pass


OPERATIONS = {*RULES, "func.func", "func.return", "scf.yield", "scf.condition", "tpu.yield"}
