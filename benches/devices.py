"""What evaluating a mesh costs on 2, 4 and 8 devices, when each device's work stays the same.

Each size runs in a process of its own. The memory is what one call adds to that process's peak.
"""

import resource
import subprocess
import sys
import time
from typing import Any

STEPS, SHAPE = 16, (256, 512)


def measure(devices: int) -> tuple[float, float]:
    import jax
    import numpy as np
    from jax.experimental import pallas as pl
    from jax.experimental.pallas import tpu as pltpu

    import smalti.jax

    jax.config.update("jax_num_cpu_devices", devices)
    smalti.jax.install("tpu_v5e")

    def body(x_ref: Any, y_ref: Any, inbox: Any, sent: Any, received: Any, free: Any) -> None:
        me = jax.lax.axis_index("x")
        left, right = ({"x": (me + step) % devices} for step in (-1, 1))
        y_ref[...] = x_ref[...]

        def step(_: Any) -> None:
            pl.semaphore_signal(free, device_id=left)
            pl.semaphore_wait(free)
            pltpu.async_remote_copy(y_ref, inbox, sent, received, right).wait()
            y_ref[...] = inbox[...] + 1

        pl.loop(0, STEPS)(step)

    kinds = pltpu.SemaphoreType
    scratch = [pltpu.VMEM(SHAPE, np.float32), kinds.DMA, kinds.DMA, kinds.REGULAR]
    kernel = pl.pallas_call(body, np.zeros(SHAPE, np.float32), scratch_shapes=scratch)
    mesh = jax.make_mesh((devices,), ("x",))
    x = jax.device_put(
        np.zeros((devices * SHAPE[0], SHAPE[1]), np.float32), jax.NamedSharding(mesh, jax.P("x"))
    )
    mapped = jax.shard_map(kernel, mesh=mesh, out_specs=jax.P("x"), check_vma=False)
    compiled = jax.jit(mapped).lower(x).compile()

    def peak() -> float:
        return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024

    before, times = peak(), []
    for _ in range(3):
        start = time.process_time()
        result = compiled(x).block_until_ready()
        times.append(time.process_time() - start)
        if len(times) == 1:
            added = peak() - before
    assert (np.asarray(result) == STEPS).all()
    return min(times), added


if __name__ == "__main__":
    if sys.argv[1:]:
        print(*measure(int(sys.argv[1])))
        sys.exit()
    print("| Devices | CPU seconds | MiB |\n|---|---|---|")
    for count in 2, 4, 8:
        line = subprocess.check_output([sys.executable, __file__, str(count)], text=True)
        seconds, memory = map(float, line.split())
        print(f"| {count} | {seconds:.2f} | {memory:.0f} |")
