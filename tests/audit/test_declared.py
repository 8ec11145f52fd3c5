"""`[tool.ruletest.rules."NAME"]` gives an audited rule the options of `check`."""

import inspect
import sys

import pytest

import ruletest
from ruletest._audit.declarations import HINTS, Declarations

torch = pytest.importorskip("torch")

SMOOTH = "import torch\ndef step(x, width): return (x / width).atan()\ndef unary(x): return x\nnumber = 3\n"


@pytest.fixture
def declare(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "smooth.py").write_text(SMOOTH)
    yield lambda text: (tmp_path / "pyproject.toml").write_text(text.replace("[rules", "[tool.ruletest.rules"))
    sys.modules.pop("smooth", None)


def audited(sign=1, **options):
    class Spike(torch.autograd.Function):
        __module__, __qualname__ = "mine", "Spike"

        @staticmethod
        def forward(ctx, x, width):
            ctx.save_for_backward(x)
            ctx.width = width
            return (x > 0).to(x.dtype)

        @staticmethod
        def backward(ctx, dy):
            return sign * dy / ctx.width / (1 + (ctx.saved_tensors[0] / ctx.width) ** 2), None

    with ruletest.audit(**{"level": "quick", **options}) as found:
        Spike.apply(torch.linspace(-1, 2, 5).requires_grad_(), 0.5).sum().backward()
    return found


def test_the_keys_are_the_options_of_check():
    parameters = inspect.signature(ruletest.examine).parameters.values()
    assert set(HINTS) == {parameter.name for parameter in parameters if parameter.kind is parameter.KEYWORD_ONLY}


@pytest.mark.slow
@pytest.mark.parametrize("name", ["mine.Spike", "*.Sp*"])
def test_a_declared_surrogate_passes_and_fails_again_with_its_sign_flipped(declare, name):
    declare(f'[rules."{name}"]\nsurrogate = "smooth:step"')
    assert "Declared: mine.Spike (surrogate)." in str(found := audited(level="standard"))
    assert found
    assert not (flipped := audited(-1))
    assert str(flipped).startswith("== Wrong in every training step ==")


def test_a_rules_own_name_overrides_globs_key_by_key(declare, tmp_path):
    declare('[rules."mine.Spike"]\norder = 1\n[rules."*"]\norder = 2\nseed = 1\nstrict = true\n[rules."m*"]\nseed = 2')
    assert Declarations.near(tmp_path).options("mine.Spike") == {"order": 1, "seed": 2, "strict": True}


@pytest.mark.medium
def test_a_declaration_overrides_the_audits_options(declare):
    declare('[rules."mine.Spike"]\nsurrogate = "smooth:step"\naccuracy = 1e-3\nlevel = "standard"\nskip = ["layout"]')
    report = audited(1.0001, accuracy=1e-6).reports["mine.Spike"]
    assert report
    assert {"layout", "linearity"} & {result.check for result in report.results} == {"linearity"}


@pytest.mark.medium
def test_a_name_that_matches_no_rule_is_a_notice(declare):
    declare('[rules."Spike"]\nsurrogate = "smooth:step"')
    assert not (found := audited())
    assert """rules."Spike"] matches no rule of this audit. Did you mean 'mine.Spike'?""" in str(found)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('[rules."mine.Spike"]\nsurogate = "smooth:step"', "no key 'surogate'. Did you mean 'surrogate'"),
        ("[rules.mine.Spike]\norder = 1", "in quotes"),
        ("[rules]\norder = 1", "Each declaration is a table"),
        ('[rules."mine.Spike"]\nsurrogate = "smooth.step"', 'must be a function, named as "module:name"'),
        ('[rules."mine.Spike"]\naccuracy = "1e-3"', "accuracy must be a number, not '1e-3'"),
        ('[rules."mine.Spike"]\nstrict = "false"', "strict must be true or false"),
        ('[rules."mine.Spike"]\nskip = [1]', "skip must be a string or a list"),
        ('[rules."mine.Spike"]\nsurrogate = "smoth:step"', "cannot be imported: ModuleNotFoundError"),
        ('[rules."idle.Rule"]\nsurrogate = "smooth:stp"', "cannot be imported: AttributeError"),
        ('[rules."mine.Spike"]\nsurrogate = "smooth:number"', "no function"),
        ('[rules."mine.Spike"]\nsurrogate = "smooth:unary"', r"mine.Spike: surrogate.* \(x, width\)"),
        ('[rules."mine.Spike"]\nskip = "layot"', "mine.Spike: .*Did you mean 'layout'"),
        ('[rules."mine.Spike"]\naccuracy = 5', "mine.Spike: accuracy must be a relative error"),
        ('[rules."mine.Spike"]\nbudget = 0', "mine.Spike: budget must be a positive"),
        ('[rules."mine.Spike"]\nwrt = "y"', "mine.Spike: .*'y'"),
    ],
)
def test_a_mistake_is_a_clear_error(declare, text, message):
    declare(text)
    with pytest.raises(ruletest.UsageError, match=message):
        audited()
