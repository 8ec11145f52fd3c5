"""How long the HTML report takes to open, to search and to show a cell, in Chromium.

python benchmarks/report_page.py REPORT [--rules 2000 20000]

The rules of the report are copied under new names until there are so many. The whole suite on three engines has about
2,000. The figures are seconds of processor time on the page's thread, which a busy machine hardly changes.
"""

from __future__ import annotations

import argparse
import shutil
import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from playwright.sync_api import Browser, Page, sync_playwright

from ruletest._results.record import Record, read
from ruletest.reports.html import RENDERER

PAINTED = "new Promise(done => requestAnimationFrame(() => requestAnimationFrame(done)))"


def enlarged(record: Record, rules: int) -> Record:
    """Each copy has numbers of its own, since the page stores equal results once."""
    copies = range(max(1, round(rules / len({(r.spec, r.backend, r.subject) for r in record.results}))))
    results = (replace(r, spec=f"{r.spec}_{n}", evaluations=r.evaluations + n) for n in copies for r in record.results)
    items = (replace(item, spec=f"{item.spec}_{n}") for n in copies for item in record.items)
    return replace(record, results=tuple(results), items=tuple(items))


def seconds(browser: Browser, *steps: Callable[[Page], object]) -> list[float]:
    page = browser.new_context(offline=True).new_page()
    session = page.context.new_cdp_session(page)
    session.send("Performance.enable", {"timeDomain": "threadTicks"})
    marks = [0.0]
    for step in steps:
        step(page)
        page.evaluate(PAINTED)
        metrics = session.send("Performance.getMetrics")["metrics"]
        marks.append(next(metric["value"] for metric in metrics if metric["name"] == "ThreadTime"))
    page.context.close()
    return [after - before for before, after in pairwise(marks)]


def measure(browser: Browser, record: Record, file: Path) -> str:
    text = RENDERER.render(record)
    file.write_text(text, encoding="utf-8")
    opening, search, cell = seconds(
        browser,
        lambda page: page.goto(file.as_uri()),
        lambda page: page.fill("[name=q]", record.results[0].spec[:2]),
        lambda page: page.dispatch_event(".matrix td a", "click"),
    )
    rules = len({(r.spec, r.backend, r.subject) for r in record.results})
    size = f"{rules:,} rules, {len(record.results):,} results, {len(text) / 1e6:.1f} MB"
    return f"{size}: opens in {opening:.2f} s, searches in {search:.2f} s, shows its first cell in {cell:.2f} s"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("report", help="a report.json, or its folder")
    parser.add_argument("--rules", type=int, nargs="+", default=[2000, 20_000])
    options = parser.parse_args()
    record = read(options.report)
    with sync_playwright() as playwright, tempfile.TemporaryDirectory() as folder:
        arguments = ["--disable-gpu", "--disable-background-networking", "--disable-component-update"]
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=arguments)
        for rules in options.rules:
            print(measure(browser, enlarged(record, rules), Path(folder, RENDERER.filename)))


if __name__ == "__main__":
    main()
