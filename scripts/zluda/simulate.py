"""Runs a case with `smalti sim`, launched as ZLUDA's tests launch it on a GPU."""

import json
import re
import subprocess
import tempfile
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .cases import Answer

OLDEST_TARGET = 70
DYNAMIC_SHARED_BYTES = 1024


@dataclass(frozen=True)
class Failure:
    """The simulator's first error."""

    code: str
    kind: str
    message: str


def retargeted(ptx: str) -> str:
    """Most cases name sm_30, and a driver compiles them for the newer GPU that it has."""
    return re.sub(
        r"(?<=\.target sm_)\d+", lambda found: str(max(int(found[0]), OLDEST_TARGET)), ptx
    )


def _parameter_count(ptx: str, entry: str) -> int:
    header = re.search(rf"\.entry\s+{re.escape(entry)}\s*\(([^)]*)", ptx)
    return header[1].count(".param") if header else 0


def simulate(
    smalti: str, ptx: str, entry: str, answer: Answer, checks: bool = True
) -> NDArray[Any] | Failure:
    arrays = {"input": answer.input, "output": np.zeros_like(answer.output)}
    buffers = {name: array for name, array in arrays.items() if array is not None}
    # With no input ZLUDA passes the output twice, and a kernel takes as many as it declares.
    params = [next(iter(buffers)), "output"]
    launch = {
        "entry": entry,
        "grid": [1],
        "block": [answer.threads],
        "dynamic_shared_bytes": DYNAMIC_SHARED_BYTES,
        "buffers": {name: {"file": f"{name}.npy"} for name in buffers},
        "params": [{"buffer": name} for name in params[: _parameter_count(ptx, entry)]],
    }
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        for buffer, array in buffers.items():
            np.save(folder / f"{buffer}.npy", array)
        (folder / "case.ptx").write_text(retargeted(ptx))
        (folder / "launch.json").write_text(json.dumps(launch))
        command = [smalti, "sim", f"{name}/case.ptx", "--launch", f"{name}/launch.json"]
        command += ["--numerics", "hardware", "--out-dir", f"{name}/out", "--json"]
        command += [] if checks else ["--no-checks"]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode == 0:
            return np.asarray(np.load(folder / "out/output.npy"))
    if done.returncode not in (1, 2):
        return Failure("", "crash", f"status {done.returncode}: {done.stderr.strip()}")
    diagnostics = json.loads(done.stdout)["diagnostics"]
    error = next(it for it in diagnostics if it["severity"] == "error")
    return Failure(error["code"], error["kind"], error["message"])
