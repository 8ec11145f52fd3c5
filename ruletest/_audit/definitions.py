"""Finds the rules that a package defines.

The engines know those that exist. The others are found by reading the source, since importing a module may do anything.
"""

from __future__ import annotations

import ast
import sys
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from importlib.machinery import PathFinder
from importlib.util import find_spec
from pathlib import Path

from .._backend import registry
from .._support.errors import UsageError

# These make a rule of a function, on this engine.
MAKERS = {
    **dict.fromkeys(("custom_jvp", "custom_vjp", "custom_gradient", "filter_custom_jvp", "filter_custom_vjp"), "jax"),
    **dict.fromkeys(("custom_op", "triton_op"), "torch"),
}
LIBRARIES = ("jax.", "equinox.", "flax.", "torch.")
FUNCTION_BASES = ("Function", "InplaceFunction", "NestedIOFunction")  # These are torch.autograd's.


@dataclass(frozen=True)
class Definition:
    name: str  # This is the name that the rule has when it is called.
    backend: str
    module: str
    place: str


def sources(package: str) -> dict[str, Path]:
    """The file of each module in a package, by the module's name."""
    if not all(part.isidentifier() for part in package.split(".")):
        raise UsageError(f"{package!r} is not the name of a package. Give it as you would import it, as in my_package.")
    top, *inner = package.split(".")
    if (module := sys.modules.get(package)) is not None:
        origin, folders = vars(module).get("__file__"), vars(module).get("__path__")
    else:
        spec = find_spec(top)
        for name in inner:  # `find_spec` would import the packages above it.
            spec = spec and PathFinder.find_spec(f"{spec.name}.{name}", list(spec.submodule_search_locations or ()))
        if spec is None:
            raise UsageError(f"There is no package {package!r} to audit. Install it, or add its folder to PYTHONPATH.")
        origin, folders = spec.origin, spec.submodule_search_locations
    if folders is None:
        return {package: Path(origin)} if origin and origin.endswith(".py") else {}
    by_module = {}
    for folder in map(Path, folders):
        for file in sorted(folder.rglob("*.py")):
            parts = file.relative_to(folder).with_suffix("").parts
            if all(part.isidentifier() for part in parts):
                by_module[".".join((package, *parts)).removesuffix(".__init__")] = file
    return by_module


def definitions(modules: dict[str, Path]) -> tuple[list[Definition], list[Path]]:
    """The rules, and the files that could not be read."""
    live = [rule for backend in registry.imported() for rule in backend.rules() if rule.module in modules]
    written, unread = _written(modules)
    # A rule inside a function exists only while something holds it, even if its module was imported.
    absent = [each for each in written if each.module not in sys.modules or "<locals>" in each.name]
    return [*absent, *(Definition(rule.name, rule.backend, rule.module, rule.place()) for rule in live)], unread


def _written(modules: dict[str, Path]) -> tuple[list[Definition], list[Path]]:
    rules, unread, registered = [], [], dict[str, Definition | None]()
    operators: dict[Definition, set[str]] = {}
    classes: list[tuple[Definition, list[str]]] = []
    # The base of a class in a subpackage may lie anywhere in the package above it.
    tops = sorted({name.partition(".")[0] for name in modules} - modules.keys())
    around = {name: file for top in tops for name, file in sources(top).items()}
    for module, file in (around | modules).items():
        try:
            with warnings.catch_warnings(action="ignore"):
                tree = ast.parse(file.read_bytes())
        except (OSError, SyntaxError, ValueError):
            if module in modules:
                unread.append(file)
            continue
        reader = _Reader(module, file, tree)
        rules += reader.rules
        classes += reader.classes
        operators |= reader.operators
        registered |= reader.registered
    # An operator is a rule once it has a derivative, which may be registered under the operator's own name.
    rules += (operator for operator, names in operators.items() if names & registered.keys())
    known = {name for names in operators.values() for name in names}
    rules += (each for name, each in registered.items() if each and name not in known)
    return [each for each in (*rules, *_functions(classes)) if each.module in modules], unread


def _functions(classes: list[tuple[Definition, list[str]]]) -> Iterator[Definition]:
    """The subclasses of `Function`. A base in the package is matched by its last name, since it may be re-exported."""
    own: set[str] = set()

    def is_function(base: str, module: str) -> bool:
        top, last = base.partition(".")[0], base.rpartition(".")[2]
        return last in FUNCTION_BASES if top == "torch" else last in own and top == module.partition(".")[0]

    while fresh := [pair for pair in classes if any(is_function(base, pair[0].name) for base in pair[1])]:
        taken = {definition for definition, _ in fresh}
        classes = [pair for pair in classes if pair[0] not in taken]
        own |= {definition.name.rpartition(".")[2] for definition, _ in fresh}
        yield from (definition for definition, _ in fresh)


class _Reader:
    def __init__(self, module: str, file: Path, tree: ast.Module) -> None:
        self._module, self._file = module, file
        self._imported = dict(_imports(tree, module))
        self.rules: list[Definition] = []
        self.classes: list[tuple[Definition, list[str]]] = []  # Each has the dotted names of its bases.
        self.operators: dict[Definition, set[str]] = {}  # Each has the names of its variable and of its operator.
        self.registered: dict[str, Definition | None] = {}  # A derivative is registered for each of these names.
        self._read(tree, "")

    def _read(self, parent: ast.AST, scope: str) -> None:
        pending = list(ast.iter_child_nodes(parent))
        functions = {node.name for node in ast.walk(parent) if isinstance(node, ast.FunctionDef)} if scope else set()
        while pending:
            match node := pending.pop():
                case ast.ClassDef(name, bases):
                    self.classes.append((self._at(node, scope + name, "torch"), list(map(self._dotted, bases))))
                    self._read(node, f"{scope}{name}.")
                case ast.FunctionDef(name) | ast.AsyncFunctionDef(name):
                    for maker in filter(self._maker, node.decorator_list):
                        self._add(node, scope + name, maker, name)
                    self._read(node, f"{scope}{name}.<locals>.")
                case ast.Assign([ast.Name(target)], ast.Call() as call) if made := self._made(call):
                    backend, function = made
                    # Only a global of JAX's is known by the variable. Other rules are known by their function.
                    if not scope and backend == "jax":
                        self._add(node, target, call, target)
                    elif isinstance(function, ast.Name) and (not scope or function.id in functions):
                        self._add(node, scope + function.id, call, target)
                case ast.Call(function, [first, *_]) if self._dotted(function).endswith(".register_autograd"):
                    self._register(node, first if self._dotted(function).startswith("torch.library.") else function)
                case ast.stmt() | ast.ExceptHandler() | ast.match_case():
                    pending += ast.iter_child_nodes(node)

    def _add(self, node: ast.stmt, name: str, maker: ast.expr, variable: str) -> None:
        if self._maker(maker) == "jax":
            self.rules.append(self._at(node, name, "jax"))
        else:
            texts = [part.value for part in ast.walk(maker) if isinstance(part, ast.Constant)]
            self.operators[self._at(node, name, "torch")] = {variable, *map(str, texts)}

    def _register(self, node: ast.Call, operator: ast.expr) -> None:
        match operator:
            case ast.Constant(str(name)):
                self.registered[name] = Definition(name, "torch", self._module, f"{self._file}:{node.lineno}")
            case ast.Name(name) | ast.Attribute(ast.Name(name), "register_autograd"):
                self.registered[name] = None

    def _at(self, node: ast.stmt, name: str, backend: str) -> Definition:
        return Definition(f"{self._module}.{name}", backend, self._module, f"{self._file}:{node.lineno}")

    def _dotted(self, node: ast.expr) -> str:
        match node:
            case ast.Name(name):
                return self._imported.get(name, f"{self._module}.{name}")
            case ast.Attribute(owner, name):
                return f"{self._dotted(owner)}.{name}"
            case ast.Subscript(generic):
                return self._dotted(generic)
        return ""

    def _maker(self, node: ast.expr) -> str | None:
        """The engine, if this is `custom_vjp`, `partial(custom_vjp, ...)`, `custom_op(...)` or the like."""
        if isinstance(node, ast.Call):
            is_partial = self._dotted(node.func) == "functools.partial" and node.args
            return self._maker(node.args[0] if is_partial else node.func)
        dotted = self._dotted(node)
        return MAKERS.get(dotted.rpartition(".")[2]) if dotted.startswith(LIBRARIES) else None

    def _made(self, call: ast.Call) -> tuple[str, ast.expr] | None:
        """The engine and the function, if the call makes a rule."""
        functions = [argument for argument in call.args if not isinstance(argument, ast.Constant)]
        backend = self._maker(call.func)
        return (backend, functions[0]) if backend and functions else None


def _imports(tree: ast.Module, module: str) -> Iterable[tuple[str, str]]:
    """Each imported name, with the dotted name that it stands for. Of a relative import, only the package counts."""
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            for alias in node.names:
                top = alias.name.partition(".")[0]
                yield alias.asname or top, alias.name if alias.asname else top
        elif isinstance(node, ast.ImportFrom):
            origin = module if node.level else node.module
            yield from ((alias.asname or alias.name, f"{origin}.{alias.name}") for alias in node.names)
