"""The arguments that choose specs and workers, for the subcommands that start a session."""

from __future__ import annotations

import re
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from pathlib import Path
from typing import TYPE_CHECKING

from .._runner.options import OPTIONS
from .._support.errors import UsageError, suggest

if TYPE_CHECKING:
    from .._runner.collector import ResultCollector
    from .._runner.launch import Request


def add_selection(parser: ArgumentParser, *shared: str) -> None:
    """Add the paths, `--suite`, `-k`, and the named ones of the options that the plugin has too."""
    parser.add_argument("paths", nargs="*", metavar="PATH", help="spec files and folders (default: specs/)")
    parser.add_argument("--suite", action="store_true", help="the conformance suite that ships with ruletest")
    parser.add_argument(
        "-k",
        dest="keywords",
        default="",
        metavar="EXPR",
        help="only the items that match, as in pytest: -k 'softplus and not native'",
    )
    for name in shared:
        parser.add_argument(f"--{name}", **OPTIONS[name])


def add_workers(parser: ArgumentParser) -> None:
    where = parser.add_mutually_exclusive_group()
    where.add_argument(
        "-n",
        dest="workers",
        type=_workers,
        metavar="WORKERS",
        help="a number of worker processes, or auto; 0 runs in this process, for debugging (default: 1)",
    )
    where.add_argument(
        "--tx", action="append", metavar="XSPEC", help="a pytest-xdist worker, perhaps remote; repeatable"
    )
    parser.set_defaults(usual_workers=1)  # With a worker process, a crash costs only one item.


def _workers(text: str) -> int | str:
    if text != "auto" and not text.isdecimal():
        raise ArgumentTypeError(f"Give a number of workers, or auto, not {text!r}.")
    return text if text == "auto" else int(text)


def request(arguments: Namespace) -> Request:
    """The session that the arguments ask for. Raises `UsageError` for what can be refused without one."""
    from .._runner import files, settings
    from .._runner.launch import Request
    from .._runner.project import locate

    cwd = Path.cwd().resolve()
    project = settings.find(cwd)
    paths = [locate(Path(path), project.root) for path in arguments.paths]
    if paths and not (paths[0].is_relative_to(project.root) and (project.root / "pyproject.toml").is_file()):
        theirs = settings.find(paths[0] if paths[0].is_dir() else paths[0].parent)
        project = theirs if (theirs.root / "pyproject.toml").is_file() else project
    project = project.under(arguments, "", cwd)
    project.backend_names()

    if arguments.suite:
        paths.append(files.suite())
    elif not paths:
        here = cwd / settings.DEFAULT_FOLDER
        paths = [here] if here.is_dir() and not project.paths else list(project.folders)
        if not paths[0].exists():
            raise UsageError("There is no specs/ folder here. Name a spec file or folder, or give --suite.")
    if not (spec_files := files.spec_files(paths)):
        raise UsageError(f"Nothing was checked: there are no spec files in {', '.join(map(files.shown, paths))}.")
    workers = getattr(arguments, "workers", None)
    workers = getattr(arguments, "usual_workers", 0) if workers is None else workers
    return Request(project, spec_files, arguments.keywords, workers, getattr(arguments, "tx", None) or ())


def raise_mistakes(collector: ResultCollector) -> None:
    if collector.mistakes:
        raise UsageError("\n\n".join(dict.fromkeys(collector.mistakes)))


def why_empty(asked: Request, collector: ResultCollector) -> str:
    """Why a session had no items."""
    if not collector.specs:
        return "the files define no specs."
    if asked.keywords:
        hint = ""
        if re.fullmatch(r"\w+", asked.keywords) and not any(asked.keywords in name for name in collector.specs):
            hint = f" {suggest(asked.keywords, collector.specs)}"
        shard = f" in shard {asked.settings.shard}" if asked.settings.shard else ""
        return f"no item{shard} matches -k {asked.keywords!r}.{hint}"
    if asked.settings.shard:
        return f"shard {asked.settings.shard} is empty."
    return f"no spec has a subject on {', '.join(asked.settings.backend_names())}."
