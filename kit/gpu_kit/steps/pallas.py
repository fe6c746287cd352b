"""The Pallas kernels that JAX ships, compiled by smalti and by Mosaic GPU: values, then times.

A chain of kernels comes first, since only it is long enough to run as a CUDA graph.
"""

import sys
from dataclasses import replace

from ..pool import Job, Role
from ..runner import Runner

HOPPER = [
    "matmul",
    "attention",
    "matmul_in_clusters",
    "causal_attention",
    "attention_by_emitter",
    "attention_backward",
    "ragged_dot",
    "transposed_ragged_dot",
    "mixed_matmul",
]
BLACKWELL = ["blackwell_matmul", "blackwell_matmul_in_pairs"]
SLOTS = 8


def job(runner: Runner, kernel: str, compiler: str) -> Job:
    # Each compiler has its own processes, so Mosaic's never import smalti.
    command = (sys.executable, "-m", "gpu_kit.workers.pallas", compiler)
    request = {"kernel": kernel, "small": runner.is_small, "measured": runner.device["measured"]}
    role: Role = "smalti" if compiler == "smalti" else "peer"
    return Job(f"{kernel} by {compiler}", command, request, 60, role=role)


def chains(runner: Runner) -> list[Job]:
    """The one with graphs off tells a fault of graphs from a fault of the kernels."""
    base = replace(job(runner, "chain", "smalti"), is_listed=True)
    request = {**(base.request or {}), "in_clusters": runner.device["has_clusters"]}
    return [
        replace(base, name=name, request=request | {"graphs": graphs})
        for name, graphs in {"chain": True, "chain, graphs off": False}.items()
    ]


def plan(runner: Runner) -> list[Job]:
    target = runner.device["target"]
    native = {"sm_90a": HOPPER, "sm_100a": BLACKWELL}.get(target, [])
    jobs = []
    for kernel in dict.fromkeys(native + HOPPER):
        if runner.device["has_clusters"] or kernel != "matmul_in_clusters":
            jobs += [
                job(runner, kernel, it) for it in ("smalti", "Mosaic")[: 1 + (kernel in native)]
            ]
    return jobs


def run(runner: Runner) -> None:
    # A platform that is named raises its error, where JAX would otherwise fall back to the CPU.
    jobs, variables = plan(runner), {"OPENBLAS_NUM_THREADS": "2", "JAX_PLATFORMS": "cuda,cpu"}
    if not runner.device["measured"]:
        # The simulator is slow, and finds deadlocks itself.
        variables |= {"JAX_PLATFORMS": "cpu", "SMALTI_GPU_TIMEOUT": "inf"}
    checks = [replace(it, name=f"{it.name}, values") for it in jobs]
    values = runner.run([*chains(runner), *checks], SLOTS, variables)

    timed = []
    for each in jobs[:2] if runner.is_small else jobs:
        checked, listed = values[f"{each.name}, values"], replace(each, is_listed=True)
        if checked["status"] == "ok":
            request = {**(each.request or {}), "checked": checked["digest"]}
            timed.append(replace(listed, request=request, seconds=30))
        else:
            runner.record_untimed(listed, checked)
    runner.run(timed, variables=variables)
