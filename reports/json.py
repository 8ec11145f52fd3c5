"""The report that the others can be made from again. `report.schema.json` describes it."""

from __future__ import annotations

import json

from ruletest._results.record import Record, to_json

LISTS = ("items", "results")  # These are long, so each of their entries gets a line.


class JsonRenderer:
    filename = "report.json"

    def render(self, record: Record) -> str:
        """Strict JSON in ASCII, one result a line, so that grep and a line diff work on it."""
        encode = json.JSONEncoder(allow_nan=False).encode
        data = to_json(record)
        lists = {key: ",".join(f"\n    {encode(row)}" for row in data.pop(key)) for key in LISTS if key in data}
        entries = [
            *(f"  {encode(key)}: {encode(value)}" for key, value in data.items()),
            *(f"  {encode(key)}: [{rows}\n  ]" for key, rows in lists.items()),
        ]
        return "{\n" + ",\n".join(entries) + "\n}\n"


RENDERER = JsonRenderer()
