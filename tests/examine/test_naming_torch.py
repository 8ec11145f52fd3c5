"""A torch model with a wrong gradient is traced to the cut or the hook that makes it so, and cuts can be declared."""

import collections
import copy
import inspect
import json
import math
import re

import pytest

import ruletest
from ruletest._examine.naming import gap
from ruletest._examine.naming.lineup import needed

torch = pytest.importorskip("torch")
nn = torch.nn
checkpoint = pytest.importorskip("torch.utils.checkpoint").checkpoint


class Block(nn.Module):
    """It has harmless cuts, and whatever `fault` does."""

    def __init__(self, fault=None):
        super().__init__()
        self.linear, self.fault = nn.Linear(4, 4), fault

    def forward(self, x):
        y = self.linear(x)
        self.logged = y.mean().item()
        y = torch.softmax(y - y.detach().amax(-1, keepdim=True), -1) + y.tanh()
        return x + (self.fault(y) if self.fault else y)


def network(faults, layers=5, dtype=torch.float32):
    torch.manual_seed(0)
    blocks = {f"block{i}": Block(faults.get(i)) for i in range(layers)}
    return nn.Sequential(collections.OrderedDict(blocks)).to(dtype), torch.randn(3, 4, dtype=dtype)


def loss(model, x):
    return model(x).square().mean()


def examine(model, x, fn=loss, **options):
    return ruletest.examine(fn, (model, x), **{"level": "quick", **options})


def causes(report):
    assert report.verdict == "fail"
    assert report.failures[0].reason.startswith("Blame: "), report
    return re.findall(r"^Blame: .*", report.failures[0].reason, re.MULTILINE)


def line_of(function, offset=1):
    return f"{__file__}:{inspect.getsourcelines(function)[1] + offset}"


def detach(y):
    return y * y.square().mean().detach()


def data(y):
    return y * y.data


def item(y):
    return y / y.norm().item()


def as_float(y):
    return y / math.sqrt(y.square().sum())


def through_numpy(y):
    return y * torch.from_numpy(y.numpy(force=True) ** 2)


def through_list(y):
    return y * y.new_tensor(y.tolist())


def copied(y):
    return y * torch.tensor(y)


def without_grad(y):
    with torch.no_grad():
        scale = y[0].exp()
    return y * scale


def inference(y):
    with torch.inference_mode():
        scale = y.exp()
    return y * scale.clone()


def written(y):
    y.data.mul_(2)
    return y


def assigned(y):
    y.data = y.data.sin()
    return y


def clamped(y):
    with torch.no_grad():
        y.clamp_(max=0.3)
    return y


def detached_in_place(y):
    return y * y.sin().detach_()


def penalty(y):
    return y + torch.autograd.grad(y.sin().sum(), y, retain_graph=True)[0]


def hard_choice(y):
    return y * nn.functional.gumbel_softmax(y, hard=True)


CUTS = [detach, data, item, as_float, through_numpy, through_list, copied, without_grad, inference]
CUTS += [written, assigned, clamped, detached_in_place, penalty, hard_choice]


def tensor_hook(y):
    y.requires_grad and y.register_hook(lambda gradient: 1.01 * gradient)
    return y


def node_hook(y):
    y.grad_fn.register_prehook(lambda gradients: (1.01 * gradients[0],))
    return y


def lossy_saving(y):
    with torch.autograd.graph.saved_tensors_hooks(lambda saved: saved.detach().round(decimals=1), lambda saved: saved):
        return y.sin()


def other_draws(y):
    return checkpoint(nn.functional.dropout, y, use_reentrant=False, preserve_rng_state=False)


def other_draws_reentrant(y):
    return checkpoint(nn.functional.dropout, y, use_reentrant=True, preserve_rng_state=False)


@pytest.mark.slow
@pytest.mark.parametrize("fault", [*CUTS, tensor_hook, node_hook, lossy_saving, other_draws, other_draws_reentrant])
def test_the_line_and_the_submodule_are_named_and_nothing_else(fault):
    report = examine(*network({2: fault}))
    [cause] = causes(report)
    assert f"{line_of(fault, 1 + (fault is inference))}, in model.block2 (Block)" in cause
    assert (
        "model.block2.linear." in report.failures[0].reason.splitlines()[1] + report.failures[0].reason.splitlines()[2]
    )
    assert "block3" not in "".join(report.failures[0].reason.splitlines()[:3])


@pytest.mark.slow
@pytest.mark.parametrize("fault", CUTS)
def test_the_option_that_a_failure_prints_declares_its_cut(fault):
    model, x = network({2: fault})
    [names] = re.findall(r"stop_gradients=(\[.*?\])", str(examine(model, x)))
    report = examine(model, x, stop_gradients=json.loads(names))
    assert report.verdict == "pass", report
    assert line_of(fault, 1 + (fault is inference)) in str(report)


def test_the_harm_is_measured():
    model, x = network({})
    model.block1.linear.weight.register_hook(lambda gradient: 0.75 * gradient)
    assert "It harms only model.block1.linear.weight, whose gradient is 25% too small." in str(examine(model, x))
    model, x = network({1: torch.Tensor.detach})
    text = str(examine(model, x))
    assert "It harms 4 of 10 parameters. The worst is model.block1.linear.weight, whose gradient is missing." in text


@pytest.mark.medium
def test_causes_of_different_kinds_are_all_named():
    found = causes(examine(*network({0: tensor_hook, 2: detach, 4: item})))
    assert len(found) == 3
    for fault, block in ((tensor_hook, 0), (detach, 2), (item, 4)):
        assert any(f"{line_of(fault)}, in model.block{block} " in cause for cause in found)


def test_a_cause_that_a_whole_cut_hides_is_named_too():
    def fn(model, x):
        return model[4](model[:4](x).detach()).square().mean()

    found = causes(examine(*network({0: tensor_hook, 2: detach}), fn))
    assert len(found) == 3
    assert all(any(line_of(each) in cause for cause in found) for each in (fn, tensor_hook, detach))


@pytest.mark.medium
def test_a_hook_that_is_wrong_only_in_the_callers_dtype():
    def narrow_hook(y):
        y.register_hook(lambda gradient: gradient * (1 if gradient.dtype == torch.float64 else 1.1))
        return y

    [cause] = causes(examine(*network({2: narrow_hook})))
    assert f"{line_of(narrow_hook)}, in model.block2" in cause


def test_a_rule_inside_a_declared_block_is_held_too():
    class Product(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, y: x * y)

    def fn(x):
        with torch.no_grad():
            y = Product.apply(x, x)
        return x * y

    assert ruletest.check(fn, (torch.tensor([0.5, 1.5], requires_grad=True),), stop_gradients=True)


@pytest.mark.medium
def test_a_line_that_is_wrong_in_every_layer_is_one_cause():
    [cause] = causes(examine(*network(dict.fromkeys(range(12), tensor_hook), layers=12)))
    assert cause.endswith("model.block11 (Block) and up to 8 more.")


def test_the_search_grows_with_the_logarithm_of_the_suspects():
    def trials(count):
        tried = []
        assert needed(range(count), lambda some: tried.append(some) or count // 3 in some, 8) == ([count // 3], [])
        return len(tried)

    assert trials(2**14) <= trials(2**7) + 7 <= 16


@pytest.mark.filterwarnings("ignore:Using a non-full")
@pytest.mark.parametrize(
    "kind", ["register_backward_hook", "register_full_backward_hook", "register_full_backward_pre_hook"]
)
def test_a_backward_hook_of_a_module(kind):
    def halve(module, gradients, *rest):
        return tuple(None if each is None else each / 2 for each in gradients)

    model, x = network({})
    getattr(model.block1, kind)(lambda *gradients: None)
    getattr(model.block3.linear, kind)(halve)
    [cause] = causes(examine(model, x))
    assert "halve" in cause and f"{line_of(halve, 0)}, in model.block3.linear" in cause


def checkpointed(reentrant):
    def fn(model, x):
        for block in model:
            x = checkpoint(block, x, use_reentrant=reentrant)
        return x.square().mean()

    return fn


@pytest.mark.parametrize("reentrant", [False, True])
@pytest.mark.parametrize("fault", [detach, tensor_hook])
def test_a_fault_inside_a_checkpoint(reentrant, fault):
    model, x = network({2: fault})
    [cause] = causes(examine(model, x.requires_grad_(), checkpointed(reentrant)))
    assert f"{line_of(fault)}, in model.block2" in cause


@pytest.mark.slow
@pytest.mark.parametrize("reentrant", [False, True])
def test_a_declared_cut_inside_a_checkpoint(reentrant):
    model, x = network({1: detach}, layers=2)
    report = examine(model, x.requires_grad_(), checkpointed(reentrant), stop_gradients=True, level="standard")
    assert report.verdict == "pass", report


def test_a_reentrant_checkpoint_with_frozen_inputs():
    model, x = network({})

    def fn(model, x):
        return model[1:](checkpoint(model[0], x, use_reentrant=True)).square().mean()

    report = examine(model, x, fn)
    [cause] = causes(report)
    assert cause.startswith(f"Blame: a reentrant checkpoint whose inputs do not require grad at {line_of(fn)}")
    assert "model.block0.linear.weight, whose gradient is missing" in str(report)


class OwnCheckpoint(torch.autograd.Function):
    """Other libraries have one like this."""

    @staticmethod
    def forward(ctx, block, x):
        ctx.block, ctx.x = block, x.detach()
        return block(x)

    @staticmethod
    def backward(ctx, gradient):
        with torch.enable_grad():
            ctx.block(x := ctx.x.clone().requires_grad_()).backward(gradient)
        return None, x.grad


@pytest.mark.slow
@pytest.mark.parametrize("run", [lambda block, x: checkpoint(block, x, use_reentrant=True), OwnCheckpoint.apply])
def test_a_reentrant_checkpoint_whose_frozen_input_is_made_to_require_grad_is_right(run):
    def fn(model, x, tracked=True):
        return model[1](run(model[0], x.clone().requires_grad_(tracked))).square().mean()

    model, x = network({}, 2)
    assert ruletest.check(fn, (model, x), skip=() if run != OwnCheckpoint.apply else ("forward", "adjoint"), order=1)
    [cause] = causes(examine(model, x, lambda model, x: fn(model, x, tracked=False)))
    assert "whose inputs do not require grad" in cause


def test_with_no_suspect_convicted_the_last_wrong_layer_is_given():
    def unseen(y):
        with torch._C.DisableTorchFunction():
            return y * y.detach()

    model, x = network({1: unseen})
    reason = examine(model, x, lambda model, x: model[1](model[3](model[0](model[4](x)))).sum()).failures[0].reason
    assert reason.startswith("No cause was found")
    assert "The last parameter whose gradient is wrong is model.block1.linear." in reason


@pytest.mark.medium
def test_a_built_in_in_a_network_is_named():
    torch.manual_seed(0)
    model = nn.Sequential(nn.Embedding(5, 4, scale_grad_by_freq=True), network({})[0])
    [cause] = causes(examine(model, torch.tensor([1, 1, 2])))
    assert "the built-in torch.nn.functional.embedding is wrong" in cause and "in model.0" in cause


def test_the_end_of_the_budget_cuts_the_search_and_not_the_verdict(monkeypatch):
    def late(lineup):
        lineup.target.own.runtime._deadline = 0.0
        return opening(lineup)

    opening = gap.Gap.open
    monkeypatch.setattr(gap.Gap, "open", late)
    report = examine(*network({2: detach}), budget=100)
    assert report.verdict == "fail" and "The search for the cause ended early: the budget ran out." in str(report)


class Distilling(nn.Module):
    def __init__(self, fault=None):
        super().__init__()
        self.student, self.teacher = network({0: fault}, 2)[0], network({}, 3)[0]

    def forward(self, x):
        with torch.no_grad():
            target = self.teacher(x)
        return (nn.functional.dropout(self.student(x), 0.2) - target).square().mean()


@pytest.mark.medium
@pytest.mark.parametrize("dtype", [torch.float64, torch.float32, torch.bfloat16])
def test_a_declared_teacher_passes_every_check(dtype):
    model, x = Distilling().to(dtype), torch.randn(6, 4, dtype=dtype)
    assert 'stop_gradients=["teacher"]' in str(ruletest.examine(model, (x,), level="quick"))
    report = ruletest.check(model, (x,), stop_gradients=["teacher"])
    [waiver] = [each for result in report.results for each in result.waivers if each.startswith("stop_gradients")]
    assert waiver.startswith(f"stop_gradients: a `no_grad` block at {line_of(Distilling.forward)}")


@pytest.mark.parametrize(("fault", "declared"), [(detach, ["teacher"]), (tensor_hook, True)])
def test_what_is_not_declared_is_still_checked(fault, declared):
    report = ruletest.examine(Distilling(fault), (torch.randn(6, 4),), stop_gradients=declared, level="quick")
    [cause] = causes(report)
    assert line_of(fault) in cause


@pytest.mark.slow
def test_a_teacher_that_the_function_closes_over_goes_by_its_variable():
    (student, x), teacher = network({}, 2), network({}, 3)[0]

    def distil(student, x):
        with torch.no_grad():
            target = teacher(x)
        return (student(x) - target).square().mean()

    assert examine(student, x.requires_grad_(), distil, stop_gradients="teacher")
    report = examine(student, x, distil, stop_gradients=["techer"])
    assert 'stop_gradients=["techer", "teacher"]' in str(report)


def test_a_name_in_which_nothing_is_cut_is_noted():
    assert "'techer', in which nothing is cut" in str(examine(*network({}, 1), stop_gradients=["techer"]))


@pytest.mark.parametrize("given", [3, [nn.Tanh()], nn.Sequential(nn.Tanh()), [""], detach])
def test_stop_gradients_takes_only_names(given):
    with pytest.raises(ruletest.UsageError, match="stop_gradients= takes True, or the names"):
        examine(*network({}, 1), stop_gradients=given)


def straight_through(x, scale=1.0):
    return (x + (x.round() - x).detach()).sin() * scale


@pytest.mark.medium
def test_a_declared_cut_with_other_options():
    x = torch.linspace(-2.2, 2.3, 12).reshape(3, 4).requires_grad_()
    assert ruletest.check(straight_through, (x,), stop_gradients=True, explore=True, level="quick")
    assert ruletest.check(straight_through, (x,), stop_gradients=True, reference=straight_through, order=3)
    wrong = ruletest.examine(lambda x: tensor_hook(straight_through(x)), (x,), stop_gradients=True, level="quick")
    assert wrong.verdict == "fail"


@pytest.mark.slow
def test_exploring_finds_a_cut_that_is_not_declared():
    def fn(x):
        return straight_through(x) * (x.detach() if len(x) > 4 else x)

    x = torch.linspace(-2.2, 2.3, 3).requires_grad_()
    report = ruletest.examine(fn, (x,), stop_gradients=["straight_through"], explore=True, level="quick")
    assert report.verdict == "fail" and "The given input shows no fault" in str(report)


@pytest.mark.medium
def test_a_hook_that_clips_is_wrong_only_where_it_bites():
    model, x = network({}, 2)
    model.block0.linear.weight.register_hook(lambda gradient: gradient.clamp(-100, 100))
    assert ruletest.check(loss, (model, x))
    model.block1.linear.weight.register_hook(lambda gradient: gradient.clamp(-1e-3, 1e-3))
    [cause] = causes(examine(model, x))
    assert cause.endswith("in model.block1.linear.weight.")


@pytest.mark.medium
def test_a_cut_that_torch_makes_says_where():
    assert "`.detach()` inside `gumbel_softmax` cuts" in str(examine(*network({0: hard_choice}, 1)))


def test_a_hook_after_accumulation_is_part_of_the_gradient():
    def halve(parameter):
        parameter.grad /= 2

    model, x = network({})
    model.block1.linear.bias.register_post_accumulate_grad_hook(halve)
    [cause] = causes(examine(model, x))
    assert f"{line_of(halve, 0)}, in model.block1.linear.bias" in cause


@pytest.mark.medium
def test_a_hook_that_drops_the_gradient_fails_unless_it_keeps_it_elsewhere():
    def move(parameter):
        parameter.kept, parameter.grad = parameter.grad.clone(), None

    model, x = network({}, 2)
    model.block0.linear.bias.register_post_accumulate_grad_hook(move)
    assert examine(model, x)
    model.block1.linear.bias.register_post_accumulate_grad_hook(lambda parameter: setattr(parameter, "grad", None))
    assert "It harms only model.block1.linear.bias, whose gradient is missing." in str(examine(model, x))


def with_optimisers(model):
    optimisers = {p: torch.optim.Adam([p]) for p in model.parameters()}

    def step(parameter):
        optimisers[parameter].step()
        optimisers[parameter].zero_grad()

    for p in model.parameters():
        p.register_post_accumulate_grad_hook(step)
    return lambda: [each.state_dict() for each in optimisers.values()]


def by_hand(model):
    momenta = {}

    def step(parameter):
        momenta[id(parameter)] = 0.9 * momenta.get(id(parameter), 0) + parameter.grad
        parameter.data -= 0.1 * momenta[id(parameter)]
        parameter.grad.zero_()
        parameter.steps = getattr(parameter, "steps", 0) + 1

    for p in model.parameters():
        p.register_post_accumulate_grad_hook(step)
    return lambda: momenta


def from_a_module(model):
    optimiser = torch.optim.Adam(model.parameters())
    scheduler = torch.optim.lr_scheduler.ExponentialLR(optimiser, 0.5)
    model.block1.register_full_backward_hook(lambda *_: optimiser.step() or scheduler.step() or optimiser.zero_grad())
    return lambda: [optimiser.state_dict()["state"], optimiser.param_groups[0]["lr"], scheduler.last_epoch]


def from_a_tensor(model):
    def step(gradient):
        for p in (p for p in model.parameters() if p.grad is not None):
            p.data -= 0.1 * p.grad
            p.grad = None

    model.block0.linear.bias.register_hook(step)
    return list


@pytest.mark.slow
@pytest.mark.parametrize("stepping", [with_optimisers, by_hand, from_a_module, from_a_tensor])
def test_a_hook_that_steps_changes_nothing_of_the_callers(stepping):
    model, x = network({}, 2)
    state = stepping(model)
    loss(model, x).backward()

    def everything():
        weights = [(p.data.tolist(), p.grad, vars(p)) for p in model.parameters()]
        return repr(copy.deepcopy([weights, state()]))

    before = everything()
    report = examine(model, x, level="standard")
    assert report.verdict == "pass", report
    assert everything() == before


def test_a_mapping_that_the_function_only_names_is_not_read():
    class Lazy(dict):
        def __iter__(self):
            raise AssertionError

        keys = values = items = __iter__

    registry = Lazy(running_mean=None)
    assert ruletest.check(
        lambda model, x: model(x) if registry is not None else x, (nn.BatchNorm1d(2), torch.randn(5, 2))
    )
