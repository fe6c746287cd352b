"""What `torch.cuda` says and does, for one GPU that finishes each piece of work at once."""

import time
import uuid
from collections import defaultdict
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Any, Self

import torch

from smalti._errors import error

from .. import _options
from . import internals
from .patches import Patches

DEVICE = torch.device("cuda", 0)

# The usual card of each compute capability: its name, GiB of memory and MiB of L2, and a multiprocessor's threads.
_CARDS = {
    80: ("A100", 80, 40, 2048),
    86: ("A10", 24, 6, 1536),
    89: ("L40S", 48, 96, 1536),
    90: ("H100", 80, 50, 2048),
    100: ("B200", 180, 126, 2048),
    103: ("B300", 288, 126, 2048),
    120: ("GeForce RTX 5090", 32, 96, 1536),
}
_OTHER_CARD = "GPU", 24, 32, 1536


@dataclass(frozen=True)
class Properties:
    """What `torch.cuda.get_device_properties` gives."""

    name: str
    major: int
    minor: int
    multi_processor_count: int
    total_memory: int
    L2_cache_size: int
    max_threads_per_multi_processor: int
    shared_memory_per_block_optin: int
    shared_memory_per_multiprocessor: int
    shared_memory_per_block: int = 48 << 10
    regs_per_multiprocessor: int = 64 << 10
    max_threads_per_block: int = 1024
    warp_size: int = 32
    is_integrated: int = 0
    is_multi_gpu_board: int = 0
    gcnArchName: str = ""
    uuid: object = uuid.UUID(int=0)


def properties(index: int = 0) -> Properties:
    chosen = _options.current()
    name, memory, l2, threads = _CARDS.get(chosen.architecture, _OTHER_CARD)
    return Properties(
        f"NVIDIA {name} (simulated by smalti)",
        *chosen.hardware.compute_capability,
        multi_processor_count=chosen.hardware.multiprocessors,
        total_memory=memory << 30,
        L2_cache_size=l2 << 20,
        max_threads_per_multi_processor=threads,
        shared_memory_per_block_optin=chosen.hardware.shared_bytes,
        shared_memory_per_multiprocessor=chosen.hardware.shared_bytes + 1024,
    )


class Event:
    """It times the simulation, which says nothing of a GPU."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        self._time = 0.0

    def record(self, stream: object = None) -> None:
        self._time = time.perf_counter()

    def elapsed_time(self, end: "Event") -> float:
        return 1000 * (end._time - self._time)

    def query(self) -> bool:
        return True

    def wait(self, stream: object = None) -> None:
        pass

    def synchronize(self) -> None:
        pass


class Stream:
    """All streams are one."""

    device, device_index, cuda_stream, stream_id, priority = DEVICE, 0, 0, 0, 0

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        pass

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *failure: object) -> None:
        pass

    def record_event(self, event: Event | None = None) -> Event:
        event = event or Event()
        event.record()
        return event

    def query(self) -> bool:
        return True

    def is_capturing(self) -> bool:
        return False

    def wait_event(self, event: object) -> None:
        pass

    def wait_stream(self, stream: object) -> None:
        pass

    def synchronize(self) -> None:
        pass


_Generator: Any = torch.Generator


class _GeneratorType(type(_Generator)):  # type: ignore[misc]
    def __instancecheck__(cls, instance: object) -> bool:
        return isinstance(instance, _Generator)

    def __call__(cls, device: Any = "cpu") -> Any:
        return _Generator("cpu" if torch.device(device).type == "cuda" else device)


class Generator(_Generator, metaclass=_GeneratorType):  # type: ignore[misc]
    """Random numbers come from the CPU's generators."""


def check_index(index: int | None) -> int:
    """Gives the index of the device that was current before."""
    if index is not None and index > 0:
        raise error("bad-arguments", f"there is no `cuda:{index}`", "smalti simulates one GPU")
    return 0


def _refuse_graphs(*args: Any, **kwargs: Any) -> None:
    raise error(
        "bad-arguments",
        "the simulator can't capture a CUDA graph of PyTorch's operations",
        "call the function directly while `smalti.torch` is installed",
    )


def _nothing(*args: Any, **kwargs: Any) -> None:
    pass


def hook(patches: Patches) -> None:
    stream, generator = Stream(), torch.default_generator
    # Where PyTorch's own functions can stay, they do: Dynamo knows them by identity.
    for_cuda: dict[str, Any] = {
        "_lazy_init": _nothing,
        "_device_count_nvml": lambda: -1,
        "_get_device_properties": properties,
        "_exchange_device": check_index,
        "_maybe_exchange_device": check_index,
        "is_current_stream_capturing": lambda: False,
        "stream": lambda stream: nullcontext(),
        "mem_get_info": lambda device=None: (properties().total_memory,) * 2,
        "memory_stats": lambda device=None: defaultdict(int),
        "get_rng_state": lambda device=None: generator.get_state(),
        "set_rng_state": lambda state, device=None: generator.set_state(state),
        "get_rng_state_all": lambda: [generator.get_state()],
        "set_rng_state_all": lambda states: generator.set_state(*states),
        "manual_seed": generator.manual_seed,
        "manual_seed_all": generator.manual_seed,
        "initial_seed": generator.initial_seed,
        "graph": _refuse_graphs,
    }
    for_both: dict[str, Any] = {
        "current_stream": lambda device=None: stream,
        "set_stream": _nothing,
        "empty_cache": _nothing,
        "reset_peak_memory_stats": _nothing,
        "reset_accumulated_memory_stats": _nothing,
    }
    for_native: dict[str, Any] = {
        "_cuda_getDeviceCount": lambda: 1,
        "_cuda_getDevice": lambda: 0,
        "_cuda_setDevice": check_index,
        "_cuda_synchronize": _nothing,
        "_cuda_getCurrentRawStream": lambda index: 0,
        "_accelerator_getAccelerator": lambda: torch.device("cuda"),
        "_accelerator_getDeviceIndex": lambda: 0,
        "_accelerator_setDeviceIndex": check_index,
        "_accelerator_exchangeDevice": check_index,
        "_accelerator_maybeExchangeDevice": check_index,
        "_accelerator_synchronizeDevice": _nothing,
    }
    for owner, functions in [
        (internals.cuda, {**for_cuda, **for_both, "default_stream": for_both["current_stream"]}),
        (internals.accelerator, for_both),
        (internals.native, for_native),
    ]:
        for name, function in functions.items():
            patches.replace(owner, name, function)
    patches.replace(torch.cuda.CUDAGraph, "capture_begin", _refuse_graphs)
    for name, value in [("Stream", Stream), ("ExternalStream", Stream), ("Event", Event)]:
        patches.set(torch.cuda, name, value)
    patches.set(torch.cuda, "default_generators", (generator,))
    patches.set(torch.cuda, "_cached_device_count", 1)
    patches.set(torch, "Generator", Generator)
