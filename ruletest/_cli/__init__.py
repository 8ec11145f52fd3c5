"""The `ruletest` command.

Each module here without a leading underscore is a subcommand. Its docstring is the help, `configure(parser)` adds
its arguments and `main(arguments)` returns the exit code. Heavy imports go inside `main`, to keep `--help` quick.
"""

from __future__ import annotations

import argparse
import os
import pkgutil
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from .._support.errors import UsageError, suggest
from ._console import Exit, complain

EPILOG = (
    "Exit codes: 0 nothing failed; 1 a check failed, or a first derivative is unverified;"
    " 2 bad usage, a spec that does not load, or nothing was checked."
)


def main(argv: Sequence[str] | None = None) -> int:
    try:
        arguments = _parse(sys.argv[1:] if argv is None else argv)
        return int(arguments.main(arguments))
    except UsageError as error:
        complain(str(error))
        return Exit.USAGE
    except KeyboardInterrupt:
        return Exit.INTERRUPTED


def _parse(words: Sequence[str]) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="ruletest", description="Checks automatic-differentiation rules.", epilog=EPILOG, allow_abbrev=False
    )
    parser.add_argument("--version", action="version", version=f"ruletest {version('ruletest')}")
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    names = [name for _, name, _ in pkgutil.iter_modules([os.path.dirname(__file__)]) if not name.startswith("_")]
    for name in sorted(names, key=lambda name: name != "run"):
        module = import_module(f".{name}", __name__)
        about = module.__doc__ or ""
        command = commands.add_parser(name, help=about.partition("\n")[0], description=about, allow_abbrev=False)
        command.set_defaults(main=module.main)
        module.configure(command)

    if not words or words[0].startswith("-"):
        return parser.parse_args(words)
    if words[0] not in names:
        raise UsageError(f"There is no command {words[0]!r}. {suggest(words[0], names)}")
    command = commands.choices[words[0]]
    # What follows a script's name is that script's, so there the order matters.
    parse = command.parse_known_args if command.get_default("runs_script") else command.parse_known_intermixed_args
    arguments, unknown = parse(words[1:], argparse.Namespace(words=words))
    if unknown:
        word = next((word for word in unknown if word.startswith("-")), "").partition("=")[0]
        if word:
            options = [option for option in command.format_help().replace(",", " ").split() if option.startswith("--")]
            raise UsageError(f"ruletest {words[0]} has no option {word}. {suggest(word, set(options))}")
        command.error(f"too many arguments: {' '.join(unknown)}")
    return arguments
