"""A driver for Triton that needs no GPU."""

from typing import Any

import torch

from .. import _options
from . import cuda, internals, launcher
from .patches import Patches


class _Device(int):
    """Device 0. Triton keeps kernels in memory by device, so a hash of its own keeps each target's apart."""

    target: str

    def __hash__(self) -> int:
        return hash(self.target)


class _Utilities:
    def get_device_properties(self, device: int) -> dict[str, int]:
        properties = cuda.properties()
        return {
            "max_shared_mem": properties.shared_memory_per_block_optin,
            "max_num_regs": properties.regs_per_multiprocessor,
            "multiprocessor_count": properties.multi_processor_count,
            "warpSize": properties.warp_size,
        }

    def load_binary(self, name: str, binary: bytes, shared: int, device: int) -> tuple[Any, ...]:
        """The module, the function, its registers and spills, and the most threads that it may have."""
        program = launcher.Program(name, binary.decode())
        # Only ptxas could count registers. Programs divide by this, so it is the most that always fits.
        return program, program, 64, 0, 1024

    def unload_module(self, module: object) -> None:
        pass

    def set_printf_fifo_size(self, size: int) -> None:
        pass


class Driver(internals.CudaDriver):  # type: ignore[misc]
    """Inductor replaces any driver that isn't a `CudaDriver`."""

    def __init__(self) -> None:
        self.utils, self.launcher_cls = _Utilities(), launcher.Launcher

    def get_current_device(self) -> int:
        device = _Device()
        device.target = _options.current().target
        return device

    def set_current_device(self, device: int) -> None:
        cuda.check_index(device)

    def get_current_stream(self, device: int) -> int:
        return 0

    def get_device_capability(self, device: int | None = None) -> tuple[int, int]:
        return _options.current().hardware.compute_capability

    def get_active_torch_device(self) -> torch.device:
        return cuda.DEVICE

    def get_empty_cache_for_benchmark(self) -> torch.Tensor:
        return torch.zeros(1)


def hook(patches: Patches) -> None:
    driver = Driver()
    for name in internals.DRIVER_SLOTS:
        patches.set(internals.drivers, name, driver)
