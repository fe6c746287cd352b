"""The files that a run leaves."""

import json
import tarfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from .pool import Answer

FAILURES = ("mismatch", "fault", "hang", "error")
OUT_OF_TIME = ("timeout", "unfinished")
# Before compression, so that an archive is small enough to attach to a report.
MOST_ARCHIVED_BYTES = 15 << 20


def is_disagreement(case: Answer) -> bool:
    return case["role"] == "smalti" and case["status"] in FAILURES


class Results:
    def __init__(self, folder: Path, heading: dict[str, Any]) -> None:
        self.folder = folder
        self.steps: dict[str, dict[str, Any]] = {}
        self.data = {"version": 1, **heading, "finished": False, "steps": self.steps}

    def cases(self) -> Iterator[tuple[str, Answer]]:
        return ((name, case) for name, step in self.steps.items() for case in step["cases"])

    def gaps(self) -> list[str]:
        """What wasn't tried, and so could hide a disagreement."""
        found = []
        for name, step in self.steps.items():
            skipped = [case for case in step["cases"] if case["status"] == "skipped"]
            if skipped and len(skipped) == len(step["cases"]):
                found.append(f"All of {name} was skipped: {skipped[0]['summary']}")
            elif stranded := [case for case in skipped if case.get("no_cuda")]:
                found.append(f"Part of {name} was skipped: {stranded[0]['summary']}")
        if late := sum(case["status"] in OUT_OF_TIME for _, case in self.cases()):
            found.append(f"Cases that ran out of time: {late}.")
        return found

    def save(self) -> None:
        """A run that is killed leaves a whole file."""
        partial = self.folder / "results.json.partial"
        partial.write_text(json.dumps(self.data) + "\n")
        partial.replace(self.folder / "results.json")

    def archive(self, cases: Path) -> None:
        """Bundles a folder of cases, if it has any: the smallest first, and as many as fit."""

        def size(case: Path) -> int:
            return sum(file.stat().st_size for file in case.rglob("*"))

        if not cases.exists():
            return
        room = MOST_ARCHIVED_BYTES
        with tarfile.open(self.folder / f"{cases.name}.tar.gz", "w:gz", compresslevel=6) as archive:
            for case in sorted(cases.iterdir(), key=size):
                room -= size(case)
                if room >= 0:
                    archive.add(case, f"{cases.name}/{case.name}")
                elif case.name not in self.data.get("not_archived", []):
                    self.data.setdefault("not_archived", []).append(case.name)
