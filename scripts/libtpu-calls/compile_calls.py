"""Has libtpu compile the calls of `write_calls.py`. JAX is imported late, since it loads libtpu."""

import json
import os
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

type Call = dict[str, Any]

TOPOLOGIES = {
    "tpu_v5e": "v5e:2x2",
    "tpu_v5p": "v5p:2x2x1",
    "tpu_v6e": "v6e:2x2",
    "tpu_7x": "tpu7x:2x2x1",
}


def is_isolated() -> bool:
    routes = Path("/proc/net/route").read_text().splitlines()[1:]
    return os.environ.get("TPU_SKIP_MDS_QUERY") == "1" and not routes


def function_of(call: Call) -> Any:
    import jax

    return jax.ffi.ffi_call(
        "tpu_custom_call",
        [jax.ShapeDtypeStruct(shape, dtype) for dtype, shape in call["results"]],
        custom_call_api_version=1,
        legacy_backend_config=call["config"],
    )


def refusal(call: Call) -> str | None:
    import jax
    from jax.experimental.topologies import get_topology_desc

    device = get_topology_desc(TOPOLOGIES[call["target"]], "tpu").devices[0]
    sharding = jax.sharding.SingleDeviceSharding(device)
    arrays = [jax.ShapeDtypeStruct(s, dtype, sharding=sharding) for dtype, s in call["operands"]]
    lowered = jax.jit(function_of(call)).lower(*arrays)
    try:
        lowered.compile()
    except Exception as error:  # noqa: BLE001 (Mosaic's errors have several classes)
        return str(error)
    return None


def check(calls: list[Call]) -> int:
    surprises = 0
    for call in calls:
        message = refusal(call)
        if call["is_valid"] != (message is None):
            surprises += 1
            print(f"{call['name']} for {call['target']}: {message or 'should have been rejected'}")
    print(f"{len(calls) - surprises} of {len(calls)} modules were compiled or rejected as expected")
    return int(surprises > 0)


def largest(folder: str, files: str, label: str) -> str:
    """XLA dumps its own copies too, which are smaller than the kernel."""
    texts = [
        path.read_text(errors="replace") for path in Path(folder).rglob(files) if path.is_file()
    ]
    figures = [int(n) for text in texts for n in re.findall(rf"{label}\D{{1,9}}(\d+)", text)]
    return str(max(figures)) if figures else "not in the dump"


def estimate(call: Call) -> list[str]:
    """libtpu reads its flags once, so each call gets a process."""
    with tempfile.TemporaryDirectory() as llo, tempfile.TemporaryDirectory() as profile:
        flags = f"--xla_jf_dump_to={llo} --xla_jf_dump_llo_text=true"
        flags += f" --xla_jf_dump_static_llo_profile_to={profile}"
        child = subprocess.run(
            [sys.executable, __file__],
            input=json.dumps([call]).encode(),
            env=os.environ | {"LIBTPU_INIT_ARGS": flags},
            stdout=sys.stderr,
            check=False,
        )
        if child.returncode:
            return ["failed", "failed"]
        bundles = largest(llo, "*schedule-analysis_final_bundles*", "total scheduled bundles")
        return [bundles, largest(profile, "*", "estimated_cycles")]


def main() -> int:
    if not is_isolated():
        sys.exit("error: start this only through scripts/libtpu-check")
    calls = json.load(sys.stdin)
    if "--estimates" not in sys.argv:
        return check(calls)
    print("| Kernel | Target | Bundles | Estimated cycles |\n|---|---|---|---|")
    for call in calls:
        print("|", " | ".join([call["name"], call["target"], *estimate(call)]), "|", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(main())
