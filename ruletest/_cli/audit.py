"""Run a Python script, and then check its model and its custom rules, at the arguments that it gave them.

Ctrl-C stops the script, and what it has called so far is checked. The reports go to ruletest-report/ unless --out names
another folder.
"""

from __future__ import annotations

import math
import os
import sys
from argparse import REMAINDER, ArgumentParser, Namespace
from contextlib import ExitStack, redirect_stderr, redirect_stdout
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from .._runner import script
from .._runner.audit_options import ACCURACY, MEBIBYTES, ORDER
from .._runner.options import OPTIONS, seconds
from .._support.errors import UsageError
from .._support.places import from_top
from ._console import Exit, complain, judge, publish

if TYPE_CHECKING:
    from .._runner.audited import ProjectAudit

ONE_RANK = (
    "Only the first of the {} ranks was watched, and no reduction among them was checked. "
    "For that, call ruletest.check on every rank."
)
# When a rank fails, torchrun sends the others SIGTERM and kills them 30 seconds later. The checks get this many.
TORCHRUN_GRACE = 20


def configure(parser: ArgumentParser) -> None:
    about = "audit this package's rules and the script's own; repeatable (default: the model and every called rule)"
    parser.add_argument("--package", action="append", default=[], metavar="NAME", help=about)
    helps = {"seed": "the seed of the random directions (default: 0)", "strict": "make every warning a failure"}
    for name in ("level", "seed", "out", "strict", "no-known"):
        parser.add_argument(f"--{name}", **OPTIONS[name]).help = helps.get(name, OPTIONS[name]["help"])
    parser.add_argument("--accuracy", **ACCURACY)
    parser.add_argument("--order", **ORDER)
    parser.add_argument("--mebibytes", **MEBIBYTES)
    limit = "the seconds that one rule's checks may take; 0 for no limit (default: 60)"
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help=limit)
    parser.add_argument("script", metavar="SCRIPT", help="a Python file")
    parser.add_argument("rest", nargs=REMAINDER, metavar="ARG", help="the script's arguments").required = False
    parser.set_defaults(runs_script=True)


def main(arguments: Namespace) -> int:
    from .._audit.watch import watching
    from .._runner import output, project, settings
    from .._runner.audited import ProjectAudit, package_names

    file = Path(arguments.script).absolute()
    if not file.is_file():
        raise UsageError(f"There is no script {arguments.script}. Name a Python file.")
    chosen = settings.find(Path.cwd()).under(arguments, "", Path.cwd())
    sys.argv, sys.path[0] = [arguments.script, *arguments.rest], str(file.resolve().parent)
    if os.environ.get("RANK", "0") != "0":  # Under torchrun, the first rank audits and writes the one report.
        return script.run(file, lambda ending: Exit.FAILED if ending else 0)
    options = package_names(arguments.package), arguments.accuracy, arguments.order, arguments.mebibytes
    again = from_top(["ruletest", *arguments.words], project.top(chosen.root))
    audit = ProjectAudit(chosen, *options, lambda test: again, file)
    audit.modules()
    output.set_aside(out := chosen.out or Path(settings.DEFAULT_OUT).resolve())
    watch, streams = ExitStack(), (sys.stdout, sys.stderr)
    ranks = os.environ.get("WORLD_SIZE", "1")

    def finish(ending: str) -> int:
        """This may be called from the midst of the script, to which no exception must go."""
        watch.close()
        with redirect_stdout(streams[0]), redirect_stderr(streams[1]):  # The script may have put anything there.
            try:
                return _report(audit, out, ending, ranks)
            except UsageError as error:
                complain(str(error))
                return Exit.USAGE

    with watch:
        watch.enter_context(watching(audit.recorder))
        return script.run(file, finish, math.inf if ranks == "1" else TORCHRUN_GRACE)


def _report(audit: ProjectAudit, out: Path, ending: str, ranks: str) -> int:
    # The script had to run before these import anything that it may configure.
    from .._audit.rows import by_rule, notices
    from .._results.record import Record
    from .._runner import project, timing
    from .._runner.collector import environment

    chosen, mistake = audit.settings, None
    try:
        audit.check(standby=True)
    except UsageError as error:  # The other rules' results are reported first.
        mistake = error
    except script.Terminated:
        ending = script.TERMINATED
    except KeyboardInterrupt:
        ending = script.INTERRUPTED
    rows = by_rule(audit.results)
    remarks = (
        *notices(rows, chosen.declarations),
        *audit.notices,
        *([ONE_RANK.format(ranks)] if ranks != "1" else []),
        *([f"The run ended with {ending}."] if ending else []),
    )
    record = Record(environment(chosen, audit.versions), tuple(r for row in rows for r in row), bool(ending), remarks)
    record = replace(record, items=timing.audited(audit.times))
    publish(project.relative(record, chosen.root), out)
    if mistake:
        raise mistake
    code = judge(replace(record, partial=False) if ending == script.INTERRUPTED else record)
    return Exit.INTERRUPTED if ending == script.INTERRUPTED else code
