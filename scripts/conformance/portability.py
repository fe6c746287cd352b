"""Decides from a test's source alone whether it is portable, and which group it is in."""

import ast
import re
from pathlib import Path

from .model import Group

_NOT_PORTABLE = {
    "expects an exception": r"assertRaises|Should have raised",
    "inspects Mosaic's PTX, MLIR or internals": (
        r"MOSAIC_GPU_DUMP|\.as_text\(|print_layout|mock\.patch|mosaic_lowering_rules|get_sass"
    ),
    "launches no kernel": r"(?<!name)\.lower\(|make_jaxpr|export\.export",
}
_BUILDS_A_KERNEL = r"\b(kernel|as_gpu_kernel|pallas_call|core_map|mpmd_map)\b"
_SCALED_OR_SPARSE = r"a_scale=|a_sparse_metadata=|scales_to_tmem|sparse_metadata_to_tmem"


class Source:
    """The test file's functions, by the lines at which they start."""

    def __init__(self, path: Path) -> None:
        module = ast.parse(path.read_text())
        classes = [node.body for node in module.body if isinstance(node, ast.ClassDef)]
        self._by_line: dict[int, str] = {}
        self._helpers: dict[str, str] = {}
        for body in [module.body, *classes]:
            for node in body:
                if isinstance(node, ast.FunctionDef):
                    text = "\n".join(map(ast.unparse, node.body))
                    first = node.decorator_list[0] if node.decorator_list else node
                    self._by_line[first.lineno] = text
                    if node.name.startswith("_"):
                        self._helpers[node.name] = text

    def classify(self, suite: str, line: int) -> tuple[Group, str | None]:
        """The group of the test that starts at `line`, and why it isn't portable, if it isn't."""
        text = self._by_line[line]
        text += "".join(body for name, body in self._helpers.items() if f"{name}(" in text)
        if "TCGen05" not in suite:
            group = Group.GENERAL
        else:
            group = Group.SCALED if re.search(_SCALED_OR_SPARSE, text) else Group.DENSE
        for reason, pattern in _NOT_PORTABLE.items():
            if re.search(pattern, text):
                return group, reason
        return group, None if re.search(_BUILDS_A_KERNEL, text) else "launches no kernel"
