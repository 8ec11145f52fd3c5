"""Modules that are scripted, compiled or closed over get a true verdict, and come back as they were given."""

import warnings
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from types import ModuleType

import pytest

import ruletest

torch = pytest.importorskip("torch")
nn = torch.nn
pytestmark = [pytest.mark.filterwarnings("ignore:.*torch.jit.*deprecated"), pytest.mark.usefixtures("quick_compiler")]
QUICK = {"level": "quick"}
LIBRARY = ModuleType("models")


@pytest.fixture
def x():
    return torch.randn(6, 3, generator=torch.Generator().manual_seed(0), dtype=torch.float64).requires_grad_()


class Gate(nn.Module):
    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(torch.tensor([0.5, 1.5, -1.0], dtype=torch.float64))

    def forward(self, x):
        return (x * self.weight).tanh() * self.weight


class CutGate(Gate):
    def forward(self, x):
        return (x * self.weight).tanh() * self.weight.detach()


def compiled_in_place(module, x):
    module.compile(backend="eager")
    return module


FORMS = {
    "scripted": lambda module, x: torch.jit.script(module),
    "traced": lambda module, x: torch.jit.trace(module, (x,)),
    "compiled": lambda module, x: torch.compile(module, backend="eager", fullgraph=True),
    "compiled in place": compiled_in_place,
}


@pytest.mark.slow
@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize(("gate", "verdict"), [(Gate, "pass"), (CutGate, "fail")])
def test_the_parameters_of_a_transformed_module_are_differentiated(x, form, gate, verdict):
    module = FORMS[form](nn.Sequential(gate(), nn.BatchNorm1d(3).double().eval()), x)
    report = ruletest.examine(module, (x,), **QUICK)
    assert report.verdict == verdict, report
    assert verdict == "pass" or ".0.weight[" in report.failures[0].reason


@pytest.mark.medium
def test_a_module_compiled_whole_runs_in_every_check_while_it_updates_buffers(x, outcomes):
    module = torch.compile(nn.BatchNorm1d(3, affine=False).double(), backend="eager", fullgraph=True)
    report = ruletest.check(module, (x,), order=1)
    for check in ("mutation", "reverse", "layout", "repeat"):
        # From torch 2.14 Dynamo declines to compile for dual tensors, so forward mode may be skipped.
        assert outcomes(report, check, "reverse") in ({"pass"}, {"inconclusive"}), report


def test_a_compiled_function_that_has_been_trained_has_a_pullback_that_runs_twice(x):
    fn = torch.compile(lambda x: x.exp().sin().sin(), backend="aot_eager")
    fn(x).sum().backward()
    with pytest.raises(RuntimeError, match="donated buffers"):
        fn(x).sum().backward(retain_graph=True)
    assert ruletest.examine(fn, (x,), **QUICK).verdict == "pass"
    assert not torch.is_deterministic_algorithms_warn_only_enabled()


def test_a_scripted_recurrent_layer_runs_on_the_weights_that_are_differentiated(x, reasons):
    class Recurrent(nn.Module):
        def __init__(self):
            super().__init__()
            self.layer = nn.GRU(3, 2).double()

        def forward(self, x):
            return self.layer(x)[0]

    report = ruletest.check(torch.jit.script(Recurrent()), (x,), **QUICK)
    assert "no dependence" not in reasons(report, "reverse")


@pytest.mark.parametrize("warm_up", [0, 5])
def test_a_scripted_function_loses_its_tangents_and_that_is_no_fault(x, warm_up):
    chain = torch.jit.CompilationUnit("def chain(x):\n    return (x.sin() * x + 1).tanh() * x.exp()\n").chain
    for _ in range(warm_up):
        chain(x).sum().backward()
    assert ruletest.examine(chain, (x,)).verdict == "pass"


@pytest.mark.parametrize(("gate", "verdict"), [(Gate, "pass"), (CutGate, "fail")])
def test_parameters_passed_through_functional_call(x, gate, verdict):
    module = nn.Sequential(gate(), nn.BatchNorm1d(3).double())
    given = module.state_dict(keep_vars=True)
    report = ruletest.examine(partial(call_with, module), (dict(module.named_parameters()), x), wrt=["values", "x"])
    assert report.verdict == verdict, report
    assert all(value is given[name] for name, value in module.state_dict(keep_vars=True).items())


def call_with(module, values, x):
    return torch.func.functional_call(module, values, (x,))


def through_a_class(module):
    class Holder:
        def __call__(self, x):
            return module(x)

    return Holder()


def through_a_global(module):
    LIBRARY.norm = module
    return lambda x: LIBRARY.norm(x)


def with_other_buffers(module):
    others = {name: buffer + 5 for name, buffer in module.named_buffers()}
    return lambda x: call_with(module, others, x)


ROUTES = {
    "itself": lambda module: module,
    "closure": lambda module: lambda x: module(x),
    "forward": lambda module: lambda x: module[0].forward(x),
    "default": lambda module: lambda x, inner=module: inner(x),
    "class": through_a_class,
    "global": through_a_global,
    "scripted": torch.jit.script,
    "scripted closure": lambda module: through_a_class(torch.jit.script(module)),
    "compiled closure": lambda module: torch.compile(lambda x: module(x), backend="eager", fullgraph=True),
    "functional_call": with_other_buffers,
}


@pytest.mark.parametrize("route", ROUTES)
def test_running_statistics_come_back_however_the_module_is_reached(x, route, outcomes):
    module = nn.Sequential(nn.BatchNorm1d(3).double())
    fn = ROUTES[route](module)
    given = {name: (value, value.clone()) for name, value in module.state_dict(keep_vars=True).items()}
    assert outcomes(ruletest.examine(fn, (x,), **QUICK), "reverse") == {"pass"}
    for name, value in module.state_dict(keep_vars=True).items():
        assert value is given[name][0] and torch.equal(value, given[name][1]), name


def test_buffers_that_stand_in_under_functional_call_come_back(x):
    module = nn.BatchNorm1d(3).double()
    others = {name: buffer + 5 for name, buffer in module.named_buffers()}
    ruletest.check(lambda x: call_with(module, others, x), (x,), **QUICK)
    assert others["running_mean"].tolist() == [5, 5, 5]


def test_attributes_and_parameters_that_a_call_changes_come_back(x):
    class Restless(Gate):
        def forward(self, x):
            self.calls, self.last = self.calls + 1, x
            with torch.no_grad():
                self.weight.clamp_(-1, 1)
            return self.calls * super().forward(x)

    module = Restless()
    module.calls = 0
    ruletest.check(lambda x: module(x), (x,), **QUICK)
    assert (module.calls, hasattr(module, "last"), module.weight.tolist()) == (0, False, [0.5, 1.5, -1.0])


@pytest.mark.parametrize("route", ["itself", "closure"])
@pytest.mark.parametrize("length", [2, 6])
def test_a_cache_can_grow_during_a_check_and_after_it(x, route, length):
    class Cached(nn.Module):
        def forward(self, x):
            if len(x) > len(self.table):
                self.table.resize_(len(x)).copy_(torch.arange(len(x)))
            return x * self.table[: len(x), None].cos()

    module = Cached()
    module.register_buffer("table", torch.arange(length, dtype=x.dtype))
    ruletest.check(ROUTES[route](module), (x,), **QUICK)
    assert len(module.table) == length
    assert module(torch.ones(16, 3)).shape == (16, 3)


@pytest.mark.parametrize("fullgraph", [False, True])
def test_a_compiled_function_still_runs_compiled_afterwards(x, fullgraph):
    runs = []

    def backend(graph, _):
        return lambda *args: (runs.append(1), graph(*args))[1]

    fn = torch.compile(lambda x: (x.sin() * x).softmax(-1), backend=backend, fullgraph=fullgraph)
    with torch._dynamo.config.patch(cache_size_limit=2):
        ruletest.check(fn, (x.detach().float().requires_grad_(),))
        runs.clear()
        fn(x), fn(x[None])
    assert len(runs) == 2


@pytest.mark.medium
def test_checks_in_several_threads_do_not_disturb_each_other(x):
    modules = [nn.Sequential(nn.Linear(3, 3), nn.Dropout(), nn.Tanh()) for _ in range(6)]
    examine = partial(ruletest.examine, args=(x.detach().float().requires_grad_(),))
    assert examine(modules[0])
    filters = list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        assert all(pool.map(examine, modules))
    assert torch.get_default_dtype() is torch.float32
    assert warnings.filters == filters
