"""The audit checks a call in the state that it had, at any size, and leaves the program as it was."""

import os
import random

import numpy as np
import pytest

import ruletest
from ruletest._audit import checking

torch = pytest.importorskip("torch")
MODE = "exact"


@pytest.fixture(params=["forked", "in place"])
def either_way(request, monkeypatch):
    """JAX and GPUs rule a fork out, and then only the audit's own care spares the program."""
    if request.param == "in place":
        monkeypatch.setattr(checking, "_prepared_fork", lambda objects: None)


def rule(forward, backward):
    """The forward's arguments are kept for the backward, which gets them after the cotangent."""

    def keeping(ctx, *args):
        ctx.args = args
        return forward(*args)

    members = {"forward": staticmethod(keeping), "backward": staticmethod(lambda ctx, g: backward(g, *ctx.args))}
    return type("Rule", (torch.autograd.Function,), {**members, "__module__": __name__})


def point(*shape):
    return torch.rand(shape, generator=torch.Generator().manual_seed(0)).add(0.5).requires_grad_()


def only(found):
    [report] = found.reports.values()
    return report


def test_weights_optimiser_counters_and_generators_are_as_the_program_left_them(either_way):
    layer, seen, table, generator = torch.nn.Linear(3, 3), {"calls": []}, np.zeros(2), random.Random(0)
    optimiser = torch.optim.SGD(layer.parameters(), 0.1, momentum=0.9)
    layer.weight.register_post_accumulate_grad_hook(lambda _: optimiser.step())

    def backward(g, x):
        with torch.enable_grad():
            layer(torch.ones(3, dtype=layer.weight.dtype)).sum().backward()
        seen["calls"].append(generator.random())
        table[0] += 1
        return 2 * g

    def state():
        tensors = (layer.weight, layer.bias, layer.bias.grad, optimiser.state[layer.weight]["momentum_buffer"])
        return [x.tolist() for x in tensors], list(seen["calls"]), table.tolist(), generator.getstate()

    with ruletest.audit(level="quick") as found:
        rule(lambda x: 2 * x, backward).apply(point(3)).sum().backward()
        before = state()
    assert state() == before
    assert found


def test_files_and_output_are_as_the_program_left_them(either_way, tmp_path):
    with (tmp_path / "log.txt").open("w") as log:

        def backward(g, x):
            torch.save(g, str(tmp_path / "last.pt"))
            (tmp_path / f"{g.dtype}").mkdir(exist_ok=True)
            np.save(tmp_path / f"{g.dtype}" / "g.npy", g.detach().numpy())
            log.write("backward\n")
            return 2 * g

        with ruletest.audit(level="quick") as found:
            rule(lambda x: 2 * x, backward).apply(point(3)).sum().backward()
        log.write("end\n")
    assert found
    assert sorted(file.name for file in tmp_path.rglob("*")) == ["g.npy", "last.pt", "log.txt", "torch.float32"]
    assert torch.load(tmp_path / "last.pt").tolist() == np.load(tmp_path / "torch.float32/g.npy").tolist() == [1] * 3
    assert (tmp_path / "log.txt").read_text() == "backward\nend\n"


@pytest.mark.parametrize("where", ["global", "attribute", "tensor", "environment"])
def test_a_setting_is_read_as_it_was_at_the_call(either_way, monkeypatch, where):
    class Config:
        mode = "exact"

    config, flag = Config(), torch.zeros(())

    def is_fast():
        return "fast" in (MODE, config.mode, os.environ.get("AUDITED_MODE")) or flag > 0

    def switch(mode):
        ways = {
            "global": lambda: monkeypatch.setitem(globals(), "MODE", mode),
            "attribute": lambda: setattr(config, "mode", mode),
            "tensor": lambda: flag.fill_(mode == "fast"),
            "environment": lambda: monkeypatch.setenv("AUDITED_MODE", mode),
        }
        ways[where]()

    with ruletest.audit(level="quick") as found:
        switch("fast")
        rule(lambda x: 2 * x, lambda g, x: g if is_fast() else 2 * g).apply(point(3))
        switch("exact")
    assert only(found).verdict == "fail"
    assert not is_fast()


def test_a_call_under_another_flag_is_another_call(monkeypatch):
    double = rule(lambda x: 2 * x, lambda g, x: g if MODE == "fast" else 2 * g)
    with ruletest.audit(level="quick") as found:
        for mode in ("exact", "exact", "fast", "exact"):
            monkeypatch.setitem(globals(), "MODE", mode)
            double.apply(point(3))
    assert only(found).verdict == "fail"


@pytest.mark.parametrize(("factor", "verdict"), [(1, "pass"), (2, "fail")])
def test_a_large_call_is_cut_down_with_its_indices_and_its_lengths(factor, verdict):
    def forward(x, index, rows):
        return x.new_zeros(rows, x.shape[1]).index_add(0, index, x)

    scatter = rule(forward, lambda g, x, index, rows: (factor * g[index], None, None))
    with ruletest.audit(level="quick", mebibytes=0.5) as found:
        scatter.apply(point(3000, 24), torch.arange(3000).flip(0), 3000).sum().backward()
    assert only(found).verdict == verdict
    assert only(found).results[0].example == "at args[0]=float32[64,24], args[1]=int64[64], args[2]=64"
    assert ("cut down" in str(found)) == (verdict == "fail")


def test_the_copies_stay_within_their_bound_and_every_rule_has_room():
    rules = [
        type(f"Rule{i}", (rule(lambda x: 2 * x, lambda g, x: 2 * g),), {"__module__": __name__}) for i in range(20)
    ]
    with ruletest.audit(level="quick", mebibytes=0.5) as found:
        for each in rules:
            each.apply(point(2**14))
    lengths = [int(report.results[0].example.split("[")[-1][:-1]) for report in found.reports.values()]
    assert [report.verdict for report in found.reports.values()] == ["pass"] * len(rules)
    assert 4 * sum(lengths) <= 2**19


def test_a_differentiated_rule_that_cannot_be_repeated_fails_the_audit_beside_one_that_passes():
    once = iter([2.0])
    spent = type("Spent", (rule(lambda x: next(once) * x, lambda g, x: 2 * g),), {"__module__": __name__})
    with ruletest.audit(level="quick") as found:
        spent.apply(rule(lambda x: 2 * x, lambda g, x: 2 * g).apply(point(3)))
    assert [report.verdict for report in found.reports.values()] == ["pass", "inconclusive"]
    assert not found


@pytest.mark.parametrize(("offered", "verdict"), [(None, "pass"), (1, "pass"), (2, "fail")])
def test_a_gradient_that_the_program_froze_is_checked_if_the_rule_offers_it(offered, verdict):
    product = rule(lambda x, w: x * w, lambda g, x, w: (g * w, offered and offered * g * x))
    with ruletest.audit(level="quick") as found:
        product.apply(point(3), torch.full((3,), 2.0))
    assert only(found).verdict == verdict
    assert ("Wrong only when args[1] is differentiated" in str(found)) == (verdict == "fail")


@pytest.mark.medium
@pytest.mark.parametrize(("last", "verdict"), [(2, "pass"), (3, "fail")])
def test_every_lane_of_a_vmap_is_checked(last, verdict):
    class Double(torch.autograd.Function):
        generate_vmap_rule = True
        forward = staticmethod(lambda x: 2 * x)
        setup_context = staticmethod(lambda ctx, inputs, output: ctx.save_for_backward(*inputs))
        backward = staticmethod(lambda ctx, g: g * torch.where(ctx.saved_tensors[0] > 10, last, 2))
        jvp = staticmethod(lambda ctx, tangent: 2 * tangent)

    with ruletest.audit() as found:
        torch.vmap(Double.apply)(point(3, 2) + torch.tensor([[0], [0], [20]])).sum().backward()
    assert only(found).verdict == verdict


def test_the_attributes_and_the_offset_of_an_argument_are_kept():
    x = point(8).detach()[4:].requires_grad_()
    x.factor = 2
    square = rule(lambda x: x * x, lambda g, x: x.factor * g * x.as_strided(x.shape, x.stride(), 0))
    with ruletest.audit(level="quick") as found:
        square.apply(x)
    assert [(failure.check, failure.raised) for failure in only(found).failures] == [("reverse", "")]


def test_a_constant_that_cannot_be_copied_is_passed_as_it_is():
    from torch.testing._internal.two_tensor import TwoTensor

    scaled = rule(lambda x, pair: x * pair.a, lambda g, x, pair: (g * pair.b, None))
    with ruletest.audit(level="quick") as found:
        scaled.apply(point(3), TwoTensor(torch.ones(3), torch.full((3,), 2.0)))
    assert [failure.check for failure in only(found).failures] == ["reverse"]


def test_a_rule_that_frees_its_argument_is_a_write_and_no_crash():
    def forward(x):
        y = 2 * x
        x.untyped_storage().resize_(0)
        return y

    report = ruletest.examine(rule(forward, lambda g, x: 2 * g).apply, (point(4, 8),), only=["reverse", "mutation"])
    assert {failure.check for failure in report.failures} == {"mutation"}


@pytest.mark.slow
@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (3, "fail")])
def test_a_rule_is_seen_inside_a_step_that_was_compiled_before(either_way, factor, verdict):
    class Double(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(lambda ctx, g: factor * g)

    layer = torch.nn.Linear(3, 3)
    optimiser = torch.optim.SGD(layer.parameters(), 0.1)

    @torch.compile(backend="aot_eager")
    def step(x):
        Double.apply(layer(x)).sum().backward()
        optimiser.step()

    step(torch.ones(2, 3))
    with ruletest.audit(level="quick") as found:
        step(torch.ones(2, 3))
        weight = layer.weight.tolist()
    assert only(found).verdict == verdict
    assert layer.weight.tolist() == weight


@pytest.mark.slow
def test_an_operator_compiles_to_the_same_graph_and_is_checked():
    @torch.library.triton_op("audit_tests::triple", mutates_args=())
    def triple(x: torch.Tensor) -> torch.Tensor:
        return 3 * x

    triple.register_autograd(lambda ctx, g: 2 * g)
    graphs = []

    def run():
        backend = lambda graph, _: graphs.append(graph.code) or graph.forward  # noqa: E731
        torch.compile(lambda x: triple(x.sin()), fullgraph=True, backend=backend)(point(3))

    run()
    with ruletest.audit(level="quick") as found:
        run()
    assert graphs == [graphs[0]] * 2
    assert only(found).name.endswith(".triple") and only(found).verdict == "fail"
