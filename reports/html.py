"""One self-contained page. The verdict and the failures are plain HTML, and a script draws the rest from data."""

from __future__ import annotations

from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from ruletest._results.record import Record, explain, printable, triage
from ruletest._results.wording import counted, duration, one_line, status_word

from . import _caveats, _coverage, _glossary
from ._page_data import PageData

if TYPE_CHECKING:
    from jinja2 import Template


class HtmlRenderer:
    filename = "report.html"

    @cached_property
    def _template(self) -> Template:
        from jinja2 import Environment, FileSystemLoader, StrictUndefined

        templates = Environment(
            loader=FileSystemLoader(Path(__file__).parent),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
            keep_trailing_newline=True,
        )
        templates.filters |= {f.__name__: f for f in (counted, duration, explain, one_line, printable, status_word)}
        templates.policies["json.dumps_kwargs"] = {"separators": (",", ":"), "allow_nan": False}
        return templates.get_template("page.html.j2")

    def render(self, record: Record) -> str:
        matrix = _coverage.tables(record)
        return self._template.render(
            record=record,
            matrix=matrix,
            data=PageData(record, matrix),
            caveats=_caveats,
            coverage=_coverage,
            glossary=_glossary,
            to_declare=triage.TO_DECLARE,
        )


RENDERER = HtmlRenderer()
