"""Jobs that are one call of the `smalti` command."""

from ..pool import Answer
from ..runner import SMALTI

STATUS_OF_CODE = {"E0808": "fault", "E0809": "hang"}


def smalti(*arguments: str) -> tuple[str, ...]:
    return (SMALTI, *arguments, "--json")


def verdict(report: Answer) -> Answer:
    """From the first diagnostic of a command that failed."""
    if report["ok"]:
        return {"status": "ok", "summary": ""}
    first = min(report["diagnostics"], key=lambda it: it["severity"] != "error")
    other = "mismatch" if first["kind"] == "wrong-result" else "error"
    return {
        "status": STATUS_OF_CODE.get(first["code"], other),
        "summary": f"{first['code']}: {first['message']}",
        "report": "\n".join(first["notes"]),
    }
