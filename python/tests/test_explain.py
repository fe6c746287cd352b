"""`smalti explain` finds the page for what people paste, and none for other programs' errors."""

import json
import subprocess

import pytest
from page_examples import BLOCK, BUILT, ROOT, Example, Runner
from pasted_texts import MOSAIC, MOSAIC_CASES, OWN_CASES, REPORT, UNRELATED, traceback_of


def explain(*words, log=b""):
    command = [BUILT / "smalti", "explain", *words]
    return subprocess.run(command, input=log, capture_output=True, check=False)


def found(log):
    done = explain("-", "--json", log=log if isinstance(log, bytes) else log.encode())
    answer = json.loads(done.stdout)
    assert answer["ok"] == (answer["record"] is not None) == (done.returncode == 0)
    return answer


def code_of(answer):
    return answer["record"] and answer["record"]["errorCode"]


def test_mosaics_messages_find_their_pages():
    for text, code in MOSAIC_CASES:
        answer = found(text)
        assert code_of(answer) == code and answer["mosaic"], text


def test_smaltis_messages_find_their_pages():
    for text, code in OWN_CASES:
        assert code_of(found(text)) == code, text
    assert found(REPORT)["also"] == ["E0509"]


@pytest.mark.parametrize("text", [*UNRELATED, ""], ids=range(len(UNRELATED) + 1))
def test_other_errors_find_nothing(text):
    assert code_of(found(text)) is None
    done = explain(text)
    assert (done.returncode, done.stdout) == (1, b"") and b"nothing" in done.stderr


def test_an_argument_may_be_unquoted_or_start_as_a_notebooks_traceback_does():
    for words in (MOSAIC[0][1].split(), ["-" * 75 + "\n" + traceback_of(*MOSAIC[0][:2])]):
        assert code_of(json.loads(explain(*words, "--json").stdout)) == "E0406"
        assert code_of(json.loads(explain("--json", *words).stdout)) == "E0406"


def test_logs_may_be_long_or_not_utf8():
    filler = "a line of another program's\n" * 400_000
    assert code_of(found(filler + REPORT)) == code_of(found(REPORT + filler)) == "E0301"
    assert code_of(found(b"\xff\xfe\x80" + REPORT.encode())) == "E0301"
    assert code_of(found(REPORT.encode("utf-16"))) == "E0301"


def test_a_page_has_its_parts(error_records):
    text, record = explain("E0301").stdout.decode(), error_records["E0301"]
    for part in ["E0301: ", record["errorMessage"], "Fixes", "Before:", record["filePath"]]:
        assert part in text
    assert "\x1b" not in text and "```" not in text


def test_what_works_in_smalti_is_not_shown_as_its_error():
    text = explain(traceback_of(*MOSAIC[0][:2])).stdout.decode()
    assert "Falls back." in text and "raises no error" in text and "Fixes" not in text


def test_the_record_is_the_exported_one(error_records):
    answer = json.loads(explain("E0301", "--json", "--repo", "git@forge.example:owner/name").stdout)
    assert answer["record"] == error_records["E0301"]
    assert code_of(found(answer["record"]["id"])) == "E0301"


def test_the_manuals_commands_work(tmp_path):
    manual = (ROOT / "docs/errors.md").read_text()
    commands = "".join(text for language, _, text in BLOCK.findall(manual) if language == "sh")
    outcome = Runner([], tmp_path).run(Example({"commands.sh": commands}, "commands.sh"))
    assert outcome.status == 0, outcome.output
    for part in ["E0301: ", "E0406", "E0401: ", "site/index.html"]:
        assert part in outcome.output
