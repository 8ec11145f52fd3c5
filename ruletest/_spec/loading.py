"""Runs spec files, and turns whatever goes wrong in one into a single message."""

from __future__ import annotations

import hashlib
import importlib
import os
import re
import sys
from collections.abc import Iterable
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec
from pathlib import Path
from types import ModuleType

from .._support.errors import SpecError, quote
from .._support.places import Place, raised_at
from .language import DEFINED, Spec

SPEC_MODULES = "_ruletest_specs_"  # With a hash of the folder, this names the package that its spec files belong to.


def load(path: str | os.PathLike[str]) -> list[Spec]:
    """The specs that a file defines, not those that it imports. Its folder acts as a package: `from ._x import y`."""
    file = Path(os.path.abspath(path))
    try:
        source = file.read_bytes()  # Given bytes, Python sees to a BOM and to line ends.
    except OSError as error:
        raise SpecError(f"cannot read the file: {error.strerror}", "Check the path.", str(file), 1) from None
    package = _package(file.parent)
    module = ModuleType(f"{package}.{file.stem.replace('.', '_')}")
    module.__file__, module.__package__ = str(file), package
    sys.modules[module.__name__] = module
    try:
        exec(compile(source, str(file), "exec", dont_inherit=True), vars(module))
    except BaseException as error:
        sys.modules.pop(module.__name__, None)
        if isinstance(error, Exception | SystemExit):
            raise _explained(error, file) from None
        raise
    return _distinct(vars(module).get(DEFINED, ()))


def specs_of(module: ModuleType) -> list[Spec]:
    """The specs that an imported module defines."""
    return _distinct(vars(module).get(DEFINED, ()))


def _package(folder: Path) -> str:
    name = SPEC_MODULES + hashlib.blake2b(os.fsencode(folder), digest_size=6).hexdigest()
    if name not in sys.modules:
        description = ModuleSpec(name, None, is_package=True)
        description.submodule_search_locations = [str(folder)]
        sys.modules[name] = module_from_spec(description)
    importlib.invalidate_caches()
    return name


def _distinct(specs: Iterable[Spec]) -> list[Spec]:
    by_name: dict[str, Spec] = {}
    for spec in specs:
        if (first := by_name.setdefault(spec.name, spec)) is not spec:
            problem = f"duplicate name: there is already a spec {spec.name!r}, on line {first.line}"
            raise SpecError(problem, 'Rename one of them, or pass name="..." to @spec.', spec.file, spec.line)
    return list(by_name.values())


def _explained(error: BaseException, file: Path) -> SpecError:
    place = raised_at(error, Place(str(file), 1))
    if isinstance(error, SpecError):
        return error if error.file else place.mistake(error.problem, error.remedy)
    if isinstance(error, SyntaxError):
        place = Place(error.filename or str(file), error.lineno or 1)
        return place.mistake(f"syntax error: {error.msg}", "Correct the Python on this line.")
    problem = "the file raised " + re.sub(rf"{SPEC_MODULES}\w+", "", quote(error))
    missing = error.name if isinstance(error, ModuleNotFoundError) else None
    if missing and (file.parent / f"{missing}.py").exists():
        return place.mistake(problem, f"Import a file beside this one relatively: from .{missing} import ...")
    if isinstance(error, ImportError):
        return place.mistake(problem, "Correct the import or install the module. Bindings import engines lazily.")
    return place.mistake(problem, "A spec file must import cleanly: correct this line.")
