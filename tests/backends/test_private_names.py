"""Each engine's private names stand in one module."""

import ast
import re
from pathlib import Path

import pytest

BACKENDS = Path(__file__).parents[2] / "backends"
PRIVATE = re.compile(r"_(?!_.*__$)\w")


def private_names(source):
    """The private attributes that a file reads and never defines, and the private modules that it names."""
    nodes = list(ast.walk(ast.parse(source)))
    own = {node.name for node in nodes if isinstance(node, ast.FunctionDef)}
    own |= {node.target.id for node in nodes if isinstance(node, ast.AnnAssign) and isinstance(node.target, ast.Name)}
    attributes = [node for node in nodes if isinstance(node, ast.Attribute) and PRIVATE.match(node.attr)]
    own |= {node.attr for node in attributes if ast.unparse(node.value) in ("self", "cls")}
    found = {node.attr for node in attributes} - own - {"_getframe", "_replace"}  # These two are Python's.
    paths = [node.value for node in nodes if isinstance(node, ast.Constant) and isinstance(node.value, str)]
    for node in (node for node in nodes if isinstance(node, ast.Import | ast.ImportFrom)):
        paths += [f"{getattr(node, 'module', '')}.{alias.name}".lstrip(".") for alias in node.names]
    return found | {path for path in paths if re.fullmatch(r"(torch|jax)(\.\w+)*\._\w+(\.\w+)*", path)}


@pytest.mark.parametrize(
    "source",
    ["torch._C", "x._version", "import jax._src.core", "from torch.nn import _reduction", "f('torch._dynamo')"],
)
def test_the_search_finds_each_way_to_use_a_private_name(source):
    assert private_names(source)


@pytest.mark.parametrize("engine", ["jax", "torch"])
def test_only_the_module_of_internals_uses_any(engine):
    found = {file.name: private_names(file.read_text("utf-8")) for file in (BACKENDS / engine).rglob("*.py")}
    assert found.pop("_internals.py")
    assert {name: names for name, names in found.items() if names} == {}
