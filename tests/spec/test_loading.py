import subprocess
import sys

import pytest

from ruletest import SpecError
from ruletest._spec.loading import load

SINE = "@spec(x=array())\ndef sine(xp, x): return xp.sin(x)\nsine.derivative(lambda xp, x: xp.cos(x))\n"


def test_a_bom_crlf_and_an_odd_path_load(write):
    path = write(SINE, "règles d'été/my spec-1.v2.py")
    path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert [(spec.name, spec.file, spec.line) for spec in load(path)] == [("sine", str(path), 2)]


def test_a_file_owns_the_specs_that_it_makes_and_not_those_that_it_imports(write):
    write(SINE, "waves.py")
    write("def power(n): return spec(name=f'power{n}', x=array())(lambda x: x**n)\n", "_factory.py")
    path = write("from .waves import sine\nfrom ._factory import power\nfor n in (2, 3):\n    power(n)\n")
    assert [(spec.name, spec.file, spec.line) for spec in load(path)] == [(f"power{n}", str(path), 5) for n in (2, 3)]
    assert [spec.name for spec in load(path.with_name("waves.py"))] == ["sine"]


def test_files_of_one_name_in_two_folders_stay_apart(write):
    for folder in "ab":
        write(f"NAME = {folder!r}", f"{folder}/_names.py")
    text = "from ._names import NAME\nspec(name=NAME, x=array())(lambda x: x)\n"
    assert [load(write(text, f"{folder}/rules.py"))[0].name for folder in "ab"] == ["a", "b"]


def test_an_absolute_import_of_a_sibling_is_told_the_relative_one(write):
    write("", "my_helpers.py")
    with pytest.raises(SpecError, match=r"from \.my_helpers import"):
        load(write("import my_helpers\n"))


def test_a_syntax_error_in_a_sibling_names_the_sibling(write):
    sibling = write("def (:\n", "_broken.py")
    with pytest.raises(SpecError) as caught:
        load(write("from . import _broken\n"))
    assert (caught.value.file, caught.value.line) == (str(sibling), 2)


def test_a_file_may_skip_itself(write):
    with pytest.raises(pytest.skip.Exception):
        load(write("import pytest\npytest.importorskip('no_such_module')\n"))


@pytest.mark.medium
def test_running_imports_no_other_engine_writes_nothing_and_ignores_which_modules_are_loaded(write, tmp_path):
    write(
        """
        from hypothesis import strategies as st
        @spec(x=array(), n=st.integers(), s=st.text(), native={"torch": "torch:sin", "jax": lambda jax, x: x})
        def f(x, n, s): return x
        f.derivative(lambda: 1)
        """
    )
    write(f"NUMBERS = {list(range(1000, 9000, 7))}", "numbers_in_source.py")
    script = """
import sys
from ruletest import Level
from ruletest._function.effort import DEEP
from ruletest._spec import loading, running, schedule
(f,) = loading.load("rules.py")
def draws():
    plans = (schedule.Schedule(f._definition, Level.DEEP, DEEP, seed) for seed in range(3))
    return [recipe.drawn for plan in plans for recipe in plan._recipes()]
before = draws()
import numbers_in_source
assert draws() == before
assert running.subjects(f, "torch") == ("rule", "native")
assert running.run_item(f, "numpy", "rule", level=Level.QUICK, seed=0)
assert not {"torch", "jax"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-B", "-c", script], cwd=tmp_path, check=True)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["numbers_in_source.py", "rules.py"]
