"""The report that the others can be made from again. `report.schema.json` describes it."""

from __future__ import annotations

import json

from ruletest._record import Record, to_json


class JsonRenderer:
    filename = "report.json"

    def render(self, record: Record) -> str:
        """Strict JSON in ASCII, one result a line, so that grep and a line diff work on it."""
        encode = json.JSONEncoder(allow_nan=False).encode
        data = to_json(record)
        results = ",".join(f"\n    {encode(result)}" for result in data.pop("results"))
        heading = "".join(f"  {encode(key)}: {encode(value)},\n" for key, value in data.items())
        return f'{{\n{heading}  "results": [{results}\n  ]\n}}\n'


RENDERER = JsonRenderer()
