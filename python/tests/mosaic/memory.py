"""References, loads and stores, and DMAs, which land as late as they may."""

import itertools
import math
from dataclasses import dataclass, field

import numpy as np

from .module import DYNAMIC
from .values import Fault, Value, rule

_semaphore_ids = itertools.count()


@dataclass(slots=True)
class Reference:
    """A view of memory. The elements of a semaphore's are numbers that identify it."""

    data: np.ndarray
    poison: np.ndarray
    is_whole_tiles: bool = True
    padded_shape: tuple | None = None
    """Of a slice for a DMA, which may go on past `data` into the padding of its array's tiles."""

    @property
    def size(self):
        return math.prod(self.padded_shape or self.data.shape)

    @staticmethod
    def allocate(shape, dtype):
        return Reference(np.zeros(shape, dtype), np.ones(shape, bool))

    @staticmethod
    def scratch(type):
        reference = Reference.allocate(type.shape, type.dtype)
        if type.space == "semaphore_mem":
            reference.data.flat = list(itertools.islice(_semaphore_ids, reference.data.size))
        return reference

    def part(self, starts, sizes, strides=()):
        strides = strides or [1] * len(sizes)
        index = []
        for start, size, stride, length in zip(
            starts, sizes, strides, self.data.shape, strict=True
        ):
            if start < 0 or start + (size - 1) * stride >= length:
                raise Fault(f"{sizes} at {starts} is out of bounds of {self.data.shape}")
            index.append(slice(start, start + size * stride, stride))
        return Reference(self.data[*index, ...], self.poison[*index, ...], self.is_whole_tiles)

    def reshape(self, shape):
        data, poison = (array.reshape(shape, copy=False) for array in (self.data, self.poison))
        return Reference(data, poison, self.is_whole_tiles)

    def overlaps(self, other):
        return np.shares_memory(self.poison, other.poison)


@dataclass
class Semaphore:
    copies: list = field(default_factory=list)
    unwaited_bytes: int = 0


class Memory:
    """Every access goes through here, to be checked against the DMAs in flight."""

    def __init__(self):
        self.semaphores = {}

    def copies(self):
        return (copy for semaphore in self.semaphores.values() for copy in semaphore.copies)

    def read(self, reference):
        if any(reference.overlaps(target) for _, target in self.copies()):
            raise Fault("a read of memory that a DMA may still be writing")
        return Value(reference.data.copy(), reference.poison.copy())

    def check_writable(self, reference):
        if any(reference.overlaps(side) for copy in self.copies() for side in copy):
            raise Fault("a write to memory that a DMA may still be using")

    def write(self, reference, value, mask=True):
        self.check_writable(reference)
        np.copyto(reference.data, value.data, "no", mask)
        np.copyto(reference.poison, value.poison, "no", mask)

    def start(self, source, target, semaphore):
        if (source.padded_shape or source.data.shape) != (target.padded_shape or target.data.shape):
            raise Fault("a DMA between slices of different shapes")
        if not target.size:
            return
        if not (source.is_whole_tiles and target.is_whole_tiles):
            raise Fault("a DMA of a slice that is not aligned to tiles")
        self.read(source)
        self.check_writable(target)
        state = self.semaphores.setdefault(int(semaphore.data), Semaphore())
        state.copies.append((source, target))
        state.unwaited_bytes += target.size * target.data.itemsize

    def wait(self, target, semaphore):
        """A semaphore only counts, so no copy is known to be done until all of its copies are."""
        state = self.semaphores.get(int(semaphore.data), Semaphore())
        state.unwaited_bytes -= target.size * target.data.itemsize
        if state.unwaited_bytes < 0:
            raise Fault("a wait for more than DMAs were started for, which would never end")
        if state.unwaited_bytes == 0:
            self.semaphores.pop(int(semaphore.data), None)
            for source, landing in state.copies:
                origin = [0] * source.data.ndim
                common = np.minimum(source.data.shape, landing.data.shape).tolist()
                value = self.read(source.part(origin, common))
                landing.poison[...] = True
                self.write(landing.part(origin, common), value)

    def check_idle(self):
        if self.semaphores:
            raise Fault("a DMA that nothing waits for")


def is_whole_tiles(source, starts, sizes):
    """libtpu chooses the tiles. The least is 128 words, which narrow types fill with rows."""
    if source.space in ("smem", "semaphore_mem") or len(sizes) < 2:
        return True
    axes = zip(starts[-2:], sizes[-2:], source.shape[-2:], (32 // source.bits, 128), strict=True)
    return all(at % unit == 0 and (size % unit == 0 or size == n) for at, size, n, unit in axes)


@rule("memref.alloca", "tpu.sem_alloc")
def allocate(interpreter, operation):
    interpreter.device.roots[operation.results[0]] = fresh = Reference.scratch(operation.type)
    return fresh


def tile_of(type):
    """What memory is padded to along each axis, as Pallas's pipelines take it to be."""
    packing = 32 // type.bits
    if len(type.shape) < 2:
        return [128 * packing] * len(type.shape)
    rows = next(n for n in (1, 2, 4, 8) if n >= max(min(type.shape[-2], 8), packing))
    return [*[1] * (len(type.shape) - 2), rows, 128]


@rule("tpu.memref_slice")
def slice_reference(interpreter, operation, source, *scalars):
    type, rank, scalars = operation.operands[0].type, source.data.ndim, list(map(int, scalars))
    starts, counts = scalars[:rank], iter(scalars[rank:])
    sizes = [next(counts) if size == DYNAMIC else size for size in operation.type.shape]
    if min(sizes, default=1) < 0:
        raise Fault(f"a slice of {sizes}")
    if 0 in sizes:
        return Reference.allocate(sizes, source.data.dtype)
    if interpreter.device.subcores:
        # A SparseCore's tiles are of 8 words, along the last axis.
        part = source.part(starts, sizes)
        part.is_whole_tiles &= type.space == "semaphore_mem" or starts[-1] * type.bits % 256 == 0
        return part
    axes = zip(starts, sizes, source.data.shape, tile_of(type), strict=True)
    inside = [
        max(n - at, 1) if n < at + size == n + -n % tile and at % tile == 0 else size
        for at, size, n, tile in axes
    ]
    part = source.part(starts, inside)
    part.is_whole_tiles &= is_whole_tiles(type, starts, sizes)
    part.padded_shape = tuple(sizes)
    return part


@rule("tpu.memref_squeeze")
def squeeze_reference(_, operation, source):
    shape, wanted = operation.operands[0].type.shape, list(operation.type.shape)
    kept = []
    for axis in reversed(range(len(shape))):
        if wanted[-1:] == [shape[axis]]:
            kept.insert(0, axis)
            wanted.pop()
    squeezed = source.reshape([source.data.shape[axis] for axis in kept])
    squeezed.padded_shape = source.padded_shape and tuple(source.padded_shape[it] for it in kept)
    return squeezed


@rule("tpu.memref_reshape")
def reshape_reference(_, operation, source):
    return source.reshape(operation.type.shape)


def accessed(operation, reference, starts, shape):
    sizes = (1,) * (len(starts) - len(shape)) + shape
    starts = [int(start) for start in starts]
    return reference.part(starts, sizes, operation.attributes.get("strides")).reshape(shape)


@rule("vector.load", "memref.load", "tpu.strided_load", "tpu.vector_load")
def load(interpreter, operation, reference, *starts):
    return interpreter.memory.read(accessed(operation, reference, starts, operation.type.shape))


@rule("tpu.vector_store", "vector.store", "memref.store", "tpu.strided_store")
def store(interpreter, operation, value, reference, *rest):
    if operation.attributes.get("add"):
        raise NotImplementedError("a store that adds")
    starts, masks = rest[: reference.data.ndim], rest[reference.data.ndim :]
    mask = masks[0] if masks else Value.of(True)
    target = accessed(operation, reference, starts, value.data.shape)
    value = Value(value.data, value.poison | mask.poison)
    interpreter.memory.write(target, value, mask.data | mask.poison)


@rule("tpu.load", "tpu.store")
def access_register(interpreter, operation, *operands):
    """Stock Pallas gives each a mask of all the sublanes, as an attribute or, later, an operand."""
    if (mask := operation.attributes.get("sublane_mask")) is None:
        mask, operands = operands[-1].data, operands[:-1]
    if np.asarray(mask).dtype != bool or not np.all(mask):
        raise NotImplementedError("a mask of sublanes")
    return (load if operation.results else store)(interpreter, operation, *operands)
