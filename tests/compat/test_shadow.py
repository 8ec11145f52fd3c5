"""Beside the original, nothing that befalls ruletest reaches the caller."""

import pytest

from ruletest._compat.comparing import Kind, shadow

pytest.importorskip("torch")


def broken():
    raise ImportError("no backend")


def test_a_fault_of_ruletests_is_only_noted():
    notes = []
    assert shadow("gradcheck", lambda: True, broken, lambda *note: notes.append(note)) is True
    assert notes == [(Kind.UNDECIDED, "gradcheck passes, and ruletest met ImportError: no backend")]


def test_the_originals_exception_goes_on_as_it_is():
    error = KeyError("mine")

    def original():
        raise error

    with pytest.raises(KeyError) as raised:
        shadow("gradcheck", original, broken, lambda *note: None)
    assert raised.value is error
    assert error.__context__ is None


def test_a_skip_that_only_ruletest_meets_is_only_noted():
    notes = []
    try:
        assert shadow("gradcheck", lambda: True, lambda: pytest.skip("No."), lambda *note: notes.append(note)) is True
    except pytest.skip.Exception:
        pytest.fail("The skip came through.")
    assert [kind for kind, _ in notes] == [Kind.UNDECIDED]
