"""Run a Python script, and then check the custom rules that it called, at the arguments that it gave them.

Ctrl-C stops the script, and what it has called so far is checked. The reports go to ruletest-report/ unless --out names
another folder.
"""

from __future__ import annotations

import sys
import traceback
from argparse import REMAINDER, ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path
from types import ModuleType

from .._errors import UsageError
from .._places import from_top
from .._runner.audit_options import ACCURACY, ORDER
from .._runner.options import OPTIONS, seconds
from ._console import Exit, judge, publish


def configure(parser: ArgumentParser) -> None:
    about = "audit this package's rules, called or not, and the script's own; repeatable (default: all that are called)"
    parser.add_argument("--package", action="append", default=[], metavar="NAME", help=about)
    own = {"seed": "the seed of the random directions (default: 0)", "strict": "make every warning a failure"}
    for name in ("level", "seed", "out", "strict", "no-known"):
        parser.add_argument(f"--{name}", **OPTIONS[name]).help = own.get(name, OPTIONS[name]["help"])
    parser.add_argument("--accuracy", **ACCURACY)
    parser.add_argument("--order", **ORDER)
    limit = "the seconds that one rule's checks may take; 0 for no limit (default: 60)"
    parser.add_argument("--timeout", type=seconds, metavar="SECONDS", help=limit)
    parser.add_argument("script", metavar="SCRIPT", help="a Python file")
    parser.add_argument("rest", nargs=REMAINDER, metavar="ARG", help="the script's arguments").required = False
    parser.set_defaults(runs_script=True)


def main(arguments: Namespace) -> int:
    from .._audit.rows import by_rule, notices
    from .._audit.watch import watching
    from .._runner import output, project, settings, timing
    from .._runner.audited import ProjectAudit, package_names
    from .._runner.collector import environment

    script = Path(arguments.script).absolute()
    if not script.is_file():
        raise UsageError(f"There is no script {arguments.script}. Name a Python file.")
    chosen = settings.find(Path.cwd()).under(arguments, "", Path.cwd())
    sys.argv, sys.path[0] = [arguments.script, *arguments.rest], str(script.resolve().parent)
    packages = package_names(arguments.package)
    again = from_top(["ruletest", *arguments.words], project.top(chosen.root))
    audit = ProjectAudit(chosen, packages, arguments.accuracy, arguments.order, lambda test: again, script)
    audit.modules()
    output.set_aside(out := chosen.out or Path(settings.DEFAULT_OUT).resolve())

    with watching(audit.recorder):
        stop = _run(script)
    mistake = None
    try:
        audit.check()
    except UsageError as error:  # The other rules' results are reported first.
        mistake = error
    except KeyboardInterrupt as interrupt:
        stop = interrupt

    from .._record import Record  # The script had to run before this imports anything that it may configure.

    rows = by_rule(audit.results)
    ending = [f"The run ended with {_ending(stop)}."] if stop else []
    remarks = (*notices(rows, chosen.declarations), *audit.notices, *ending)
    record = Record(environment(chosen, audit.versions), tuple(r for row in rows for r in row), bool(stop), remarks)
    record = replace(record, items=timing.audited(audit.times))
    publish(project.relative(record, chosen.root), out)
    if mistake:
        raise mistake
    code = judge(replace(record, partial=False) if isinstance(stop, KeyboardInterrupt) else record)
    return Exit.INTERRUPTED if isinstance(stop, KeyboardInterrupt) else code


def _run(script: Path) -> BaseException | None:
    """Run the file as Python would, and return what ended it early. It stays `__main__`, for its rules run again."""
    module = sys.modules["__main__"] = ModuleType("__main__")
    module.__file__ = str(script)
    try:
        exec(compile(script.read_bytes(), script, "exec", dont_inherit=True), vars(module))
    except SystemExit as stop:
        if isinstance(stop.code, str):
            print(stop.code, file=sys.stderr)
        return stop if stop.code else None
    except KeyboardInterrupt as stop:
        return stop
    except Exception as error:
        traceback.print_exception(error.with_traceback(error.__traceback__ and error.__traceback__.tb_next))
        return error
    return None


def _ending(stop: BaseException) -> str:
    return f"exit code {stop.code}" if isinstance(stop, SystemExit) and type(stop.code) is int else type(stop).__name__
