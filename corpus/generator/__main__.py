"""Regenerates `cases/`: `python -m generator [PATTERN...]`."""

import argparse
import shutil
from fnmatch import fnmatch
from pathlib import Path

from .cases import all_cases
from .write import array_homes, write_case


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m generator", description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"], help="case names, with wildcards")
    patterns = parser.parse_args().patterns

    root = Path(__file__).parent.parent / "cases"
    cases = all_cases()
    names = {case.name for case in cases}
    if len(names) != len(cases):
        raise SystemExit("two cases have the same name")
    chosen = [case for case in cases if any(fnmatch(case.name, pattern) for pattern in patterns)]
    if not chosen:
        raise SystemExit(f"no case matches {' '.join(patterns)}")

    root.mkdir(exist_ok=True)
    for folder in root.iterdir():
        if folder.name not in names:
            shutil.rmtree(folder)
    homes = array_homes(cases)
    for case in chosen:
        print(case.name, flush=True)
        write_case(case, root / case.name, homes)


if __name__ == "__main__":
    main()
