"""One way to write a rule for every engine: a primal and formulas over `xp`, installed as a real custom rule."""

from dataclasses import dataclass

import numpy as np
import pytest

import ruletest
from ruletest._backend.registry import load

X = np.array([[0.3, -1.2, 0.7], [2.1, 0.9, -0.4], [1.4, -0.6, 1.1]])  # one shape, since JAX compiles for each


def _flat(formula):
    def flat(xs, ys, seeds):
        return _listed(formula(*xs, *seeds))

    return formula and flat


def _listed(result):
    return list(result) if isinstance(result, tuple) else [result]


@dataclass
class Bench:
    backend: ruletest.Backend

    @property
    def name(self):
        return self.backend.name

    @property
    def xp(self):
        return self.backend.xp

    def array(self, host=X, dtype=None):
        return self.backend.from_host(np.asarray(host), dtype or str(np.asarray(host).dtype))

    def rule(self, primal, **formulas):
        """A formula takes the arguments and then the tangents or cotangents."""
        flat = {kind: _flat(formula) for kind, formula in formulas.items()}
        installed = self.backend.install(ruletest.FlatRule("rule", lambda xs: _listed(primal(*xs)), **flat))

        def function(x, y=None):
            results = installed([x] if y is None else [x, y])
            return results[0] if len(results) == 1 else tuple(results)

        return function

    def examine(self, fn, check, *args, mode=None, **options):
        """The results of one check, in one mode if that is given."""
        args = args or (self.array(),)
        report = ruletest.examine(fn, args, only=check, wrt=range(len(args)), backend=self.name, **options)
        return [result for result in report.results if mode in (None, result.mode)]

    def fails(self, *arguments, **options):
        """The reasons for which the check fails, as it must."""
        results = self.examine(*arguments, **options)
        assert {str(result.status) for result in results} - {"skipped", "pass"} == {"fail"}, results
        return "\n".join(result.reason for result in results if result.status == "fail")

    def passes(self, *arguments, **options):
        """The notes with which the check passes, as it must."""
        results = self.examine(*arguments, **options)
        assert {str(result.status) for result in results} - {"skipped"} == {"pass"}, results
        return "\n".join(note for result in results for note in result.notes)

    def skips(self, *arguments, **options):
        """The reasons for which the check is skipped, as it must be."""
        results = self.examine(*arguments, **options)
        assert {str(result.status) for result in results} == {"skipped"}, results
        return "\n".join(result.reason for result in results)


@pytest.fixture(params=["numpy", "torch", "jax"])
def on(request):
    """Each engine in turn, with float64 on. A test narrows the choice by parametrizing this indirectly."""
    pytest.importorskip(request.param)
    with load(request.param).session(wide=True):
        yield Bench(load(request.param))
