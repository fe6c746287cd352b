"""What only a SparseCore's vector subcores do. Each subcore is a device of `devices.py`.

A DMA by index lands as it starts. This shows what values the text gives, and looks for no races.
"""

import numpy as np

from .values import Fault, Value, rule


def _points(reference, indices, mask):
    """The lanes that are used, and their index along each axis."""
    lanes = np.flatnonzero(mask.data) if mask else np.arange(indices[0].data.size)
    if (mask and mask.poison.any()) or any(it.poison[lanes].any() for it in indices):
        raise Fault("an address depends on poison")
    points = tuple(it.data[lanes] for it in indices)
    if any(((it < 0) | (it >= size)).any() for it, size in zip(points, reference.data.shape)):
        raise Fault(f"the indices {points} are out of bounds of {reference.data.shape}")
    return lanes, points


def _put(reference, points, value, adds):
    if adds:
        np.add.at(reference.data, points, value.data)
        np.logical_or.at(reference.poison, points, value.poison)
    else:
        reference.data[points], reference.poison[points] = value.data, value.poison


def _indices_and_mask(reference, rest):
    rank = reference.data.ndim
    return rest[:rank], rest[rank] if rest[rank:] else None


@rule("tpu.vector_load_idx")
def load_indexed(_, operation, reference, *rest):
    lanes, points = _points(reference, *_indices_and_mask(reference, rest))
    found = Value.of(np.zeros(operation.type.shape, operation.type.dtype), True)
    found.data[lanes], found.poison[lanes] = reference.data[points], reference.poison[points]
    return found


@rule("tpu.vector_store_idx")
def store_indexed(_, operation, value, reference, *rest):
    lanes, points = _points(reference, *_indices_and_mask(reference, rest))
    _put(reference, points, value.map(lambda it: it[lanes]), operation.attributes.get("add"))


def _near(operation, source, target, position):
    return target if operation.operands[position + 1].type.space == "vmem" else source


@rule("tpu.enqueue_indirect_dma")
def start_indexed(interpreter, operation, source, target, indices, semaphore, *ignored):
    near, memory = _near(operation, source, target, 0), interpreter.memory
    indices = indices if isinstance(indices, Value) else memory.read(indices)
    if indices.data.shape != near.data.shape[:1]:
        raise Fault("a DMA that hasn't an index for each row")
    kept = Value(indices.data != int(*ignored), indices.poison) if ignored else None
    rows, picked = _points(source if near is target else target, [indices], kept)
    taken, placed = (picked, rows) if near is target else (rows, picked)
    memory.check_writable(target)
    value = memory.read(source).map(lambda it: it[taken])
    _put(target, placed, value, operation.attributes["add"])
    interpreter.device.counts[interpreter.device.address(semaphore)] += near.data.nbytes


@rule("tpu.wait_indirect_dma")
def wait_indexed(interpreter, operation, semaphore, source, target):
    interpreter.device.take(semaphore, _near(operation, source, target, 1).data.nbytes)


@rule("tpu.barrier")
def barrier(interpreter, *_):
    own = interpreter.device
    own.arrivals += 1
    own.mesh.wait_until(own, lambda: all(it.arrivals >= own.arrivals for it in own.subcores))


@rule("tpu.fetch_and_add_sync")
def fetch_add(interpreter, _, reference, *scalars):
    *indices, amount, subcore = map(int, scalars)
    own = interpreter.device
    counter = own.subcores[subcore].at(own.address(reference)).part(indices, [1] * len(indices))
    old = Value.of(counter.data.reshape(()).copy(), counter.poison.any())
    counter.data += amount
    return old
