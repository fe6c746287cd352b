"""Runs the benchmarks and prints their tables as Markdown. `benches/run` sets it up and starts it."""

import argparse
import json
import re
import statistics
import subprocess
import sys
import time
from collections.abc import Callable, Iterable
from dataclasses import asdict
from functools import cached_property, partial
from pathlib import Path
from typing import Any

import sass
import scaling
from cases import LIBRARY, PALLAS, Case

HERE = Path(__file__).parent
SECTIONS = (
    "audit",
    "code",
    "compile",
    "floors",
    "importer",
    "plain",
    "recorded",
    "scaling",
    "simulator",
    "tpu",
    "triton",
)
TRITON, MOSAIC = "Triton", "Mosaic GPU"
ROUNDS = 9
SHORT = 100


def table(title: str, header: Iterable[str], rows: Iterable[Iterable[object]]) -> None:
    header = list(header)
    lines = [f"| {' | '.join(map(str, row))} |" for row in [header, *rows]]
    print(
        f"## {title}\n", lines[0], "|---" * len(header) + "|", *lines[1:], "", sep="\n", flush=True
    )


def output_of(*command: str | Path) -> str:
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def milliseconds(seconds: float) -> str:
    return f"{seconds * 1e3:,.{max(0, 2 - len(str(int(seconds * 1e3))) + 1)}f} ms"


def in_turn(*timers: Callable[[], float]) -> list[float]:
    """The median of each. They take turns, so that a slow spell of the machine falls on all."""
    rounds = [[timer() for timer in timers] for _ in range(ROUNDS)]
    return [statistics.median(times) for times in zip(*rounds, strict=True)]


class Benchmarks:
    """Each public method is a section. What several of them need is measured once."""

    def __init__(self, peers: Path, simulate: Path, out: Path, rounds: int) -> None:
        self._peers, self._simulate, self._out, self._rounds = peers, simulate, out, rounds

    def code(self) -> None:
        rows = []
        for case, peer in self._cases():
            for compiler in "smalti", peer:
                made, title = self._assembled[case.name, compiler], case.title
                main, producer = made.main, made.producer
                assert main.warps == case.warps, f"{compiler} has other warps for {title}"
                per_step, theirs = (
                    self._assembled[case.name, side].per_step(case.products)
                    for side in (compiler, peer)
                )
                rows.append(
                    [
                        title if compiler == "smalti" else "",
                        compiler,
                        made.registers,
                        made.spilled_bytes,
                        "yes" if made.is_serialised else "no",
                        f"{len(main.instructions) * case.products / main.products:.4g}",
                        f"{len(producer.instructions) / producer.steps:g} × {producer.warps}"
                        if producer
                        else "",
                        f"{per_step / case.warps:.1f}",
                        f"{per_step / theirs:.2f}" if compiler == "smalti" else "",
                    ]
                )
        header = ["Kernel", "Compiler", "Registers", "Spilled bytes", "Serialised", "MMA loop"]
        table("Generated code", [*header, "Producer × warps", "Both", "Ratio"], rows)

    def plain(self) -> None:
        import plain_matmul  # It needs JAX.

        rows = []
        for case in LIBRARY:
            if case.kernel != "matmul" or case.warps != 4:
                continue
            path = self._out / f"{case.name}.plain.ptx"
            path.write_text(plain_matmul.ptx(case))
            for compiler, ptx in ("smalti", path), (TRITON, self._ptx(case, TRITON)):
                made = sass.assemble(ptx, case.target)
                copies = (
                    "TMA" if any("UTMALDG" in it for it in made.main.instructions) else "cp.async"
                )
                rows.append(
                    [
                        *(case.target, compiler, copies, made.registers, made.spilled_bytes),
                        "yes" if made.is_serialised else "no",
                        f"{len(made.main.instructions) * case.products / made.main.products:.4g}",
                    ]
                )
        header = ["Target", "Compiler", "Copies", "Registers", "Spilled bytes", "Serialised"]
        table("A plain matmul", [*header, "MMA loop"], rows)

    def compile(self) -> None:
        rows = []
        for case, peer in self._cases():
            ours, theirs = (self._to_ptx[case.name, side] for side in ("smalti", peer))
            own, other = in_turn(*(partial(self._ptxas, case, side) for side in ("smalti", peer)))
            rows.append(
                [
                    *(case.title, peer, milliseconds(ours), milliseconds(theirs)),
                    f"{theirs / ours:.0f}",
                    *(milliseconds(own), milliseconds(other), f"{own / other:.2f}"),
                    f"{(theirs + other) / (ours + own):.1f}",
                ]
            )
        header = ["Kernel", "Peer", "To PTX", "The peer", "Times faster"]
        header += ["ptxas", "On the peer's", "Ratio", "Times faster to a cubin"]
        table("Compiling", header, rows)
        for case in PALLAS:
            seconds = self._pallas[case.kernel]
            first, whole = (milliseconds(seconds[part]) for part in ("jax", "smalti's lower()"))
            print(
                f"`{case.kernel}`: JAX takes {first} of that before it hands over the kernel.",
                f"All of `lower()` takes {whole}.",
            )
        print(flush=True)

    def audit(self) -> None:
        subprocess.run([sys.executable, HERE / "audit.py"], check=True)

    def floors(self) -> None:
        subprocess.run([sys.executable, HERE / "floors.py"], check=True)

    def importer(self) -> None:
        rows = []
        for case in PALLAS:
            seconds = self._pallas[case.kernel]
            for side, part in ("importer", "importer"), ("mosaic", "llvm"):
                made = sass.assemble(self._out / f"{case.kernel}.{side}.ptx", case.target)
                is_ours = side == "importer"
                rows.append(
                    [
                        *((case.title, "smalti") if is_ours else ("", "LLVM")),
                        milliseconds(seconds[part]),
                        f"{seconds['llvm'] / seconds[part]:.0f}" if is_ours else "",
                        *(made.registers, made.spilled_bytes),
                        "yes" if made.is_serialised else "no",
                        f"{len(made.main.instructions) * case.products / made.main.products:.4g}",
                    ]
                )
        header = ["Kernel", "Compiler", "To PTX", "Times faster", "Registers", "Spilled bytes"]
        table("From Mosaic GPU's MLIR", [*header, "Serialised", "MMA loop"], rows)

    def recorded(self) -> None:
        subprocess.run([self._peers / "tokamax/bin/python", HERE / "recorded.py"], check=True)

    def scaling(self) -> None:
        rows = []
        for kind in scaling.KINDS:
            texts = (scaling.text(kind, pieces) for pieces in (SHORT, 10 * SHORT))
            short, long = in_turn(*(partial(scaling.seconds, text) for text in texts))
            rows.append([kind, milliseconds(short), milliseconds(long), f"{long / short:.1f}"])
        table("Long kernels", ["Made of", f"{SHORT} pieces", f"{10 * SHORT:,}", "Ratio"], rows)

    def simulator(self) -> None:
        import mosaic_interpret  # It needs JAX.

        def simulate(*arguments: str) -> list[str]:
            """Its tables, and the matmul's seconds with all checks."""
            return re.split(r"(?m)^seconds: ", output_of(self._simulate, "--bench", *arguments))

        timers = map(mosaic_interpret.timer, (True, False))
        ours, *theirs = in_turn(lambda: float(simulate("speed")[1]), *timers)
        names = "JAX's interpreter, detecting races", "The same, not detecting races"
        rows = [
            [name, milliseconds(seconds), f"{seconds / ours:.0f}"]
            for name, seconds in zip(
                ["The simulator, with all checks", *names], [ours, *theirs], strict=True
            )
        ]
        table("The simulator", ["Taking turns", "Median", "Ratio"], rows)
        print(simulate()[0], flush=True)

    def tpu(self) -> None:
        print("## TPU kernels\n", flush=True)
        subprocess.run([sys.executable, HERE / "tpu_operations.py"], check=True)

    def triton(self) -> None:
        print("## Triton's kernels on the simulator\n", flush=True)
        subprocess.run([sys.executable, HERE / "triton_interpret.py"], check=True)

    def _cases(self) -> list[tuple[Case, str]]:
        return [*((case, MOSAIC) for case in PALLAS), *((case, TRITON) for case in LIBRARY)]

    def _peer(self, name: str, script: str, *arguments: str) -> Any:
        python = self._peers / name / "bin/python"
        return json.loads(
            output_of(python, HERE / script, self._out, *arguments, str(self._rounds))
        )

    @cached_property
    def _pallas(self) -> Any:
        return self._peer("mosaic", "mosaic_compile.py")

    @cached_property
    def _to_ptx(self) -> dict[tuple[str, str], float]:
        """It also leaves every case's PTX in the folder."""
        cases = json.dumps([{**asdict(case), "name": case.name} for case in LIBRARY])
        triton = self._peer("triton", "triton_kernels.py", cases)
        seconds = {}
        for case in LIBRARY:
            times = []
            for _ in range(self._rounds + 1):
                start, ptx = time.perf_counter(), case.compile()
                times.append(time.perf_counter() - start)
            (self._out / f"{case.name}.smalti.ptx").write_text(ptx)
            seconds[case.name, "smalti"] = statistics.median(times[1:])
            seconds[case.name, TRITON] = triton[case.name]
        for case in PALLAS:
            seconds[case.name, "smalti"] = self._pallas[case.kernel]["smalti"]
            seconds[case.name, MOSAIC] = self._pallas[case.kernel]["mosaic"]
        return seconds

    @cached_property
    def _assembled(self) -> dict[tuple[str, str], sass.Assembled]:
        return {
            (case.name, compiler): sass.assemble(self._ptx(case, compiler), case.target)
            for case, peer in self._cases()
            for compiler in ("smalti", peer)
        }

    def _ptx(self, case: Case, compiler: str) -> Path:
        assert (case.name, compiler) in self._to_ptx
        stem = case.kernel if case in PALLAS else case.name
        return self._out / f"{stem}.{compiler.split()[0].lower()}.ptx"

    def _ptxas(self, case: Case, compiler: str) -> float:
        return sass.ptxas(self._ptx(case, compiler), case.target)[1]


def main() -> None:
    parser = argparse.ArgumentParser(prog="benches/run")
    parser.add_argument("sections", nargs="*", choices=SECTIONS)
    for option in "--peers", "--simulate", "--out":
        parser.add_argument(option, type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()
    sections = options.sections or SECTIONS
    # Counting instructions needs no repeats.
    rounds = ROUNDS if {"compile", "importer"} & set(sections) else 1
    benchmarks = Benchmarks(options.peers, options.simulate, options.out, rounds)
    for section in sections:
        getattr(benchmarks, section)()


if __name__ == "__main__":
    main()
