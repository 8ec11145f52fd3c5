import dataclasses
import json
import math
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from ruletest import Result, Status, UsageError
from ruletest._results.record import Record, read, result_from_dict, result_to_dict, to_json
from ruletest._results.result import Evidence

# Written by release 0.1.0. Never edit it: every later release must open it.
STORED = Path(__file__).with_name("schema-1.json")
TEXT = STORED.read_text(encoding="utf-8")

HEAT = {"heat": ((1.0, math.inf), (0.5, 2.0)), "heat_unit": "times the error of plain code"}
EVIDENCE = Evidence("d y / d x", -math.inf, 0.5, 1e-9, math.inf, ((0.1, math.inf),), "x", (2, 3), (0, 5), True, **HEAT)
ITEM = '"items": [{"spec": "f", "backend": "jax", "subject": "rule", "seconds": -1}], "partial"'
FULL = Result(
    "f",
    "jax",
    "rule",
    "reverse",
    Status.FAIL,
    "m",
    "d",
    "e",
    "why",
    "zero",
    2,
    1e-6,
    9,
    ("n",),
    "x = 1",
    "go",
    EVIDENCE,
    raised="ValueError",
    warnings=("fragile",),
    waivers=("kink: x",),
    differentiated=("x",),
    computed_in="float64 on cpu",
    unverified=("y",),
    condition="when y is trained",
    looks="approximation",
    declaration="accuracy = 1e-3",
)


def through_json(result):
    return result_from_dict(json.loads(json.dumps(result_to_dict(result), allow_nan=False)))


def saved(folder, content):
    path = folder / "report.json"
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return path


def test_the_stored_report_opens_and_is_written_back_unchanged():
    record = read(STORED)
    assert [result.status for result in record.results] == ["pass", "fail", "skipped", "inconclusive", "known", "error"]
    assert record.partial
    assert math.isnan(record.results[1].evidence.got)
    assert record.results[1].evidence.discrepancy == math.inf
    assert to_json(record) == json.loads(TEXT)


def test_every_field_survives():
    assert set(result_to_dict(FULL)) == {field.name for field in dataclasses.fields(Result)}
    assert set(result_to_dict(FULL)["evidence"]) == {field.name for field in dataclasses.fields(Evidence)}
    assert through_json(FULL) == FULL


def test_text_that_looks_like_a_number_stays_text():
    result = dataclasses.replace(FULL, spec="NaN", reason="Infinity", resolution=0.0, evidence=Evidence(got=0.0))
    assert through_json(result) == result


def test_numpy_scalars_become_built_in_ones():
    evidence = Evidence(got=np.float32("inf"), wrong=(np.int64(3),), wrong_complete=np.True_)
    data = result_to_dict(dataclasses.replace(FULL, evidence=evidence))
    assert json.dumps(data["evidence"]) == '{"got": "Infinity", "wrong": [3], "wrong_complete": true}'
    assert type(data["status"]) is str


def test_lone_surrogates_and_odd_environments_are_made_strict():
    record = Record({"path": Path("a"), "limit": math.nan}, (dataclasses.replace(FULL, reason="caf\udce9"),))
    data = to_json(record)
    assert data["environment"] == {"path": "a", "limit": "NaN"}
    assert data["results"][0]["reason"] == r"caf\udce9"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_saved_on_windows_open(tmp_path, encoding):
    path = saved(tmp_path, TEXT.replace("\n", "\r\n").encode(encoding))
    assert to_json(read(path)) == json.loads(TEXT)


def test_a_report_folder_opens(tmp_path):
    saved(tmp_path, TEXT)
    assert len(read(tmp_path).results) == 6


def test_only_the_required_keys_are_needed_and_unknown_ones_are_ignored(tmp_path):
    row = {"spec": "f", "backend": "b", "subject": "rule", "check": "c", "status": "pass", "later": [1]}
    row |= {"mode": None, "dtype": "", "example": "", "reason": "", "resolution": None}
    path = saved(tmp_path, json.dumps({"schema": 1, "environment": {}, "results": [row], "later": 1}))
    assert read(path) == Record({}, (Result("f", "b", "rule", "c", Status.PASS),))


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "empty"),
        (TEXT[:300], "damaged.*line 7"),
        ("<html>", "not JSON"),
        (b"PK\x03\x04\xff\xfe", "not UTF-8"),
        ("[" * 100_000, "nested too deeply"),
        ("[]", "not a ruletest report"),
        ('{"schema": 2}', "schema 2, which is newer.*Upgrade"),
        ('{"schema": 0}', "schema should be at least 1"),
        ('{"schema": true}', "schema should be a whole number"),
        ('{"schema": 1, "environment": {}}', 'has no "results"'),
        ('{"schema": 1, "environment": {}, "results": null}', "results should be a list"),
        ('{"schema": 1, "environment": {}, "results": [3]}', r"results\[0\] should be an object"),
        (TEXT.replace('"status": "fail", ', ""), r'results\[1\] has no "status"'),
        (TEXT.replace('"fail"', '"fine"'), r"results\[1\].status should be one of pass"),
        (TEXT.replace('"count": 3', '"count": -3'), r"results\[0\].count"),
        (TEXT.replace("[0.01, 1e-05]", "[0.01]"), r"results\[1\].evidence.ladder\[0\]"),
        (TEXT.replace("2e-11", '"small"'), "bar should be a number"),
        (TEXT.replace('"ladder"', '"heat": [[1, 2], [3]], "ladder"'), "heat should be rows of one length"),
        (TEXT.replace('"partial"', ITEM), r"items\[0\].seconds should be a number of seconds"),
        (TEXT.replace('"partial": true', '"partial": "no"'), "partial should be true or false"),
    ],
    ids=lambda value: repr(value[:24]),
)
def test_a_bad_report_is_refused_with_its_cause(tmp_path, content, cause):
    with pytest.raises(UsageError, match=f"report.json: .*{cause}"):
        read(saved(tmp_path, content))


def test_a_missing_report_is_refused(tmp_path):
    with pytest.raises(UsageError, match=r"absent\.json"):
        read(tmp_path / "absent.json")


def test_records_and_renderers_need_no_numpy():
    code = (
        "import sys; from ruletest.reports import html, json, junit, markdown, terminal; print('numpy' in sys.modules)"
    )
    assert subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout == "False\n"
