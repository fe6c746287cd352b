"""Semaphores and DMAs, within a device and between several of one core each.

Each device is a thread, and one runs at a time. A remote DMA reads its source as it starts, and lands
at the receiver's wait. This shows what values the text gives, and looks for no races between devices.
"""

import threading
from collections import Counter, defaultdict, deque
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from .memory import Reference
from .values import Fault, Value, rule


class Mesh:
    def __init__(self, count):
        self.devices = [Device(self, index) for index in range(count)]
        self.turn = threading.Condition()
        self.waits = {}
        """For each device that waits, whether it could go on. One that has ended never can."""

    def run(self, program):
        def run_one(device):
            with self.turn:
                try:
                    return program(device)
                finally:
                    self.waits[device] = lambda: False
                    self.turn.notify_all()

        with ThreadPoolExecutor(len(self.devices)) as pool:
            results = list(pool.map(run_one, self.devices))
        if any(any(it.counts.values()) or any(it.inbox.values()) for it in self.devices):
            raise Fault("a semaphore that doesn't end at 0")
        return results

    def wait_until(self, device, holds):
        self.waits[device] = holds
        while not holds():
            if len(self.waits) == len(self.devices) and not any(it() for it in self.waits.values()):
                raise Fault("a wait that would never end")
            self.turn.notify_all()
            self.turn.wait()
        del self.waits[device]


class Device:
    def __init__(self, mesh, index):
        self.mesh, self.index = mesh, index
        self.roots = {"barrier": Reference.allocate((), np.int64)}
        """Each argument and allocation, by its name in the module."""
        self.subcores = ()
        """If it stands for a SparseCore's subcore, all those of its core."""
        self.arrivals = 0
        self.counts = Counter()
        self.inbox = defaultdict(deque)

    def peer(self, device=None, core=None):
        if core is not None and int(core):
            raise NotImplementedError("a second core")
        if device is not None and not 0 <= int(device) < len(self.mesh.devices):
            raise Fault(f"there is no device {int(device)}")
        return self if device is None else self.mesh.devices[int(device)]

    def address(self, reference):
        """What means the same view on any device. It counts elements, as the bytes of `poison` do."""
        name, root = next(it for it in self.roots.items() if it[1].overlaps(reference))
        view = reference.poison
        return name, view.ctypes.data - root.poison.ctypes.data, view.shape, view.strides

    def at(self, address):
        name, offset, shape, strides = address
        root = self.roots[name]
        size = root.data.itemsize
        data = np.ndarray(
            shape, root.data.dtype, root.data, offset * size, [n * size for n in strides]
        )
        return Reference(data, np.ndarray(shape, bool, root.poison, offset, strides))

    def take(self, semaphore, amount):
        key = self.address(semaphore)
        self.mesh.wait_until(self, lambda: self.counts[key] >= amount)
        self.counts[key] -= amount


def segments(operation, operands):
    """One operand or None for each."""
    rest = iter(operands)
    return [next(rest) if size else None for size in operation.attributes["operandSegmentSizes"]]


@rule("tpu.device_id")
def device_id(interpreter, _):
    return Value.of(np.int32(interpreter.device.index))


@rule("tpu.sem_barrier")
def barrier_semaphore(interpreter, _):
    return interpreter.device.roots["barrier"]


@rule("tpu.sem_signal")
def signal(interpreter, operation, *operands):
    semaphore, amount, device, core, *_ = segments(operation, operands)
    own = interpreter.device
    own.peer(device, core).counts[own.address(semaphore)] += int(amount)


@rule("tpu.sem_wait")
def wait(interpreter, _, semaphore, amount):
    interpreter.device.take(semaphore, int(amount))


@rule("tpu.sem_read")
def read(interpreter, _, semaphore):
    own = interpreter.device
    return Value.of(np.int32(own.counts[own.address(semaphore)]))


def _bytes(reference):
    return reference.size * reference.data.itemsize


@rule("tpu.enqueue_dma")
def start_dma(interpreter, operation, *operands):
    source, sent, target, semaphore, device, core, *_ = segments(operation, operands)
    if sent is None:
        return interpreter.memory.start(source, target, semaphore)
    own, value = interpreter.device, interpreter.memory.read(source)
    own.counts[own.address(sent)] += _bytes(source)
    peer, key = own.peer(device, core), own.address(semaphore)
    peer.counts[key] += _bytes(target)
    peer.inbox[key].append((own.address(target), value))


def _wait(interpreter, target, semaphore, is_remote):
    if not is_remote:
        return interpreter.memory.wait(target, semaphore)
    own, left = interpreter.device, _bytes(target)
    own.take(semaphore, left)
    inbox = own.inbox[own.address(semaphore)]
    while inbox and left >= inbox[0][1].data.nbytes:
        address, value = inbox.popleft()
        interpreter.memory.write(own.at(address), value)
        left -= value.data.nbytes


@rule("tpu.wait_dma")
def wait_dma(interpreter, operation, *operands):
    _, sent, target, semaphore, device, core, *_ = segments(operation, operands)
    awaited = semaphore if operation.attributes.get("wait_target", True) else sent
    _wait(interpreter, target, awaited, device is not None or core is not None)


@rule("tpu.wait_dma2")
def wait_dma2(interpreter, _, semaphore, source, target, *destination):
    _wait(interpreter, target, semaphore, bool(destination))
