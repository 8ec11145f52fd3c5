import dataclasses
import json
import math
from importlib.metadata import entry_points
from importlib.resources import files
from pathlib import Path

import pytest
from jsonschema import Draft202012Validator

from ruletest import Result, Status
from ruletest._results.record import Item, Record, read
from ruletest._results.result import Evidence
from ruletest.reports.json import RENDERER

SCHEMA = json.loads(files("ruletest.reports").joinpath("report.schema.json").read_text())
VALIDATOR = Draft202012Validator(SCHEMA)


def strictly(text):
    return json.loads(text, parse_constant=lambda name: pytest.fail(f"{name} is not JSON"))


def test_a_report_reads_back(record, tmp_path):
    (tmp_path / RENDERER.filename).write_text(RENDERER.render(record))
    assert read(tmp_path) == record


def test_reports_are_strict_and_fit_the_schema(record, hostile, failure):
    Draft202012Validator.check_schema(SCHEMA)
    evidence = Evidence(got=math.nan, bar=math.inf, ladder=((1.0, -math.inf),), heat=((1.0, math.inf),))
    not_finite = Record({}, (dataclasses.replace(failure, evidence=evidence),))
    for each in (record, hostile, not_finite, Record({}, ())):
        assert list(VALIDATOR.iter_errors(strictly(RENDERER.render(each)))) == []


def test_the_stored_report_fits_the_schema():
    assert VALIDATOR.is_valid(strictly((Path(__file__).parents[1] / "record" / "schema-1.json").read_bytes()))


def test_the_schema_refuses_a_result_without_a_status(record):
    data = strictly(RENDERER.render(record))
    del data["results"][0]["status"]
    assert not VALIDATOR.is_valid(data)


def test_the_schema_describes_every_field():
    for name, kind in (("result", Result), ("evidence", Evidence), ("item", Item)):
        assert set(SCHEMA["$defs"][name]["properties"]) == {field.name for field in dataclasses.fields(kind)}
    assert SCHEMA["$defs"]["result"]["properties"]["status"]["enum"] == list(Status)


@pytest.mark.parametrize("name", ["json", "markdown", "junit", "html", "terminal"])
def test_every_format_tells_of_a_partial_run_with_no_results(name):
    renderer = entry_points(group="ruletest.reports")[name].load()
    text = renderer.render(Record({}, (), partial=True, notices=("Stopped by Ctrl-C.",)))
    assert "report is partial" in text or '"partial": true' in text
    assert "Stopped by Ctrl-C." in text
