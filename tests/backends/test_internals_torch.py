"""Each private name of torch that the backend uses does what `_internals` says. A failure names the one to mend."""

import copy
from collections.abc import Sequence

import pytest

torch = pytest.importorskip("torch")
internals = pytest.importorskip("ruletest.backends.torch._internals")
forward_ad = torch.autograd.forward_ad


@pytest.fixture
def x():
    return torch.tensor([0.5, -1.0, 2.0], dtype=torch.float64, requires_grad=True)


class Double(torch.autograd.Function):
    generate_vmap_rule = True
    forward = staticmethod(lambda x: 2 * x)
    setup_context = staticmethod(lambda ctx, inputs, output: None)
    backward = jvp = staticmethod(lambda ctx, direction: 2 * direction)


class Operators(internals.TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.seen = []

    def __torch_dispatch__(self, func, types, args=(), kwargs=None):
        self.seen.append(func)
        return func(*args, **(kwargs or {}))


def applications(call):
    """The calls of `Function.apply` that a call makes."""
    from ruletest.backends.torch._intercept import intercepting

    seen = []
    with intercepting(lambda application, forward: seen.append(application) or forward(application)):
        call()
    return seen


def counting(graphs):
    return lambda graph, inputs: graphs.append(graph) or graph.forward


def test_a_dispatch_mode_sees_operators_unless_they_are_hidden(x):
    with Operators() as mode:
        x.sin()
        with internals.unseen_by_modes():
            x.cos()
    assert mode.seen == [torch.ops.aten.sin.default]


def test_pytrees():
    assert internals.tree_leaves(internals.tree_map(abs, {"a": [-1, (-2,)]})) == [1, 2]


def test_a_write_changes_the_version(x):
    y = x.detach().clone()
    before = internals.version(y)
    assert internals.version(y.mul_(2)) != before
    with torch.inference_mode():
        assert internals.version(torch.ones(1)) == 0


def test_only_a_view_has_a_base(x):
    assert internals.base_of(x[1:]) is x
    assert internals.base_of(x.detach()) is None


def test_the_stand_in_for_zeros():
    assert internals.is_zero_stand_in(torch._efficientzerotensor(2))
    assert not internals.is_zero_stand_in(torch.zeros(2))


def test_a_sparse_tensor_shows_its_repeated_places():
    indices, values = internals.stored_entries(
        torch.sparse_coo_tensor([[1, 1]], [2.0, 3.0], (2,), check_invariants=True)
    )
    assert (indices.tolist(), values.tolist()) == ([[1, 1]], [2, 3])


def test_nodes_are_numbered_in_order(x):
    earlier, since, later = x.sin(), internals.next_node_number(), x.cos()
    assert internals.node_number(earlier.grad_fn) < since <= internals.node_number(later.grad_fn)


def test_the_names_of_nodes(x):
    class Once(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: 2 * x)
        backward = staticmethod(torch.autograd.function.once_differentiable(lambda ctx, cotangent: 2 * cotangent))

    assert x.sin().grad_fn.next_functions[0][0].name() == internals.LEAF_NODE
    (gradient,) = torch.autograd.grad(Once.apply(x), x, x, create_graph=True)
    assert gradient.grad_fn.name() == internals.ONCE_DIFFERENTIABLE_NODE


@pytest.mark.filterwarnings("ignore:.*torch.jit")
def test_the_name_of_an_optimised_scripts_node(x):
    scripted = torch.jit.CompilationUnit("def f(x):\n    return (x * x + x).tanh()\n").f
    assert [scripted(x) for _ in range(3)][-1].grad_fn.name().endswith(internals.OPTIMISED_SCRIPT_NODE)


def test_what_torch_func_has_under_way(x):
    def state(x):
        seen.append((internals.under_functorch(), internals.is_functorch_wrapper(x), internals.is_batched(x)))
        return x.sum()

    seen = []
    for call in state, torch.func.grad(state), torch.vmap(torch.func.grad(state)):
        call(x)
    assert seen == [(False, False, False), (True, True, False), (True, True, True)]


def test_a_dual_level_shows_and_can_be_shared(x):
    assert not internals.in_dual_level()
    with forward_ad.dual_level():
        assert internals.in_dual_level()
        with internals.sharing_dual_level():
            assert torch.equal(torch.func.jvp(torch.exp, (x,), (torch.ones_like(x),))[1], x.exp())
        with pytest.raises(RuntimeError, match="Nested forward mode"):
            torch.func.jvp(torch.exp, (x,), (x,))


def test_forward_mode_is_off_inside_a_function_until_it_is_turned_on(x):
    class Probe(Double):
        @staticmethod
        def forward(x):
            assert forward_ad.unpack_dual(x).tangent is None
            with internals.forward_mode(True):
                return forward_ad.unpack_dual(x).tangent.clone()

    with forward_ad.dual_level():
        assert Probe.apply(forward_ad.make_dual(x, torch.ones_like(x))).tolist() == [1, 1, 1]


def test_the_parts_of_a_custom_op_and_of_its_function(x):
    def total(xs: Sequence[torch.Tensor], *, scale: float) -> torch.Tensor:
        return scale * (xs[0] + xs[1])

    def backward(ctx, cotangent):
        return [cotangent, cotangent]

    schema = "(Tensor[] xs, *, float scale) -> Tensor"
    made = torch.library.custom_op("ruletest_internals::total", total, mutates_args=(), schema=schema)
    made.register_autograd(backward)
    operator = internals.operator_of(made)
    assert (operator.name, operator.function, operator.backward) == ("total", total, backward)
    assert torch.equal(operator.call([x, x], scale=2.0), 4 * x)
    [call] = applications(lambda: made([x, x], scale=2.0))
    assert internals.operator_of(call.function) == operator
    ([first, second],), keywords = internals.operator_arguments(call.args)
    assert first is second is x and keywords == {"scale": 2.0}
    assert internals.operator_of(Double) is None


def test_the_parts_of_an_operator_that_was_defined_by_hand(x):
    def backward(ctx, cotangent):
        return cotangent

    library = torch.library.Library("ruletest_internals", "FRAGMENT")
    library.define("same(Tensor x) -> Tensor")
    library.impl("same", torch.clone, "CPU")
    torch.library.register_autograd("ruletest_internals::same", backward, lib=library)
    [call] = applications(lambda: torch.ops.ruletest_internals.same(x))
    operator = internals.operator_of(call.function)
    assert (operator.name, operator.function, operator.backward) == ("ruletest_internals::same", None, backward)


def test_a_generated_vmap_rule_leads_to_its_function(x):
    calls = applications(lambda: torch.vmap(Double.apply)(x))
    assert (Double, (0,)) in [internals.mapped_function(call.function) for call in calls]
    assert internals.mapped_function(Double) is None


def test_an_operator_declares_what_it_writes_to():
    assert internals.written_parameters(torch.ops.aten.add.out) == {3: "out"}


def test_a_modules_tables():
    names = [list(table) for table in internals.member_tables(torch.nn.BatchNorm1d(1))]
    assert names == [["weight", "bias"], ["running_mean", "running_var", "num_batches_tracked"], []]


@pytest.mark.filterwarnings("ignore:.*torch.jit")
@pytest.mark.parametrize("way", ["script", "trace", "compile"])
def test_a_wrapped_module_is_rebuilt_on_other_members(way):
    layer, ones = torch.nn.Linear(1, 1, bias=False), torch.ones(1)
    wrap = {
        "script": torch.jit.script,
        "trace": lambda module: torch.jit.trace(module, ones),
        "compile": lambda module: torch.compile(module, backend="eager"),
    }
    pairs, construct = internals.wrapped_module_branches(wrapped := wrap[way](layer))
    other = copy.deepcopy(layer)
    torch.nn.init.constant_(other.weight, 7)
    members = {"": other, ".weight": other.weight}
    assert construct([members.get(path, member) for path, member in pairs])(ones) == 7
    assert wrapped(ones) == layer.weight
    assert internals.wrapped_module_branches(layer) is None


def test_a_function_can_be_kept_from_dynamo(x):
    def skipped(x):
        return x.sin()

    def unhooked(x):
        hook = set_frame_hook(None)
        try:
            return (lambda x: x.cos())(x)
        finally:
            set_frame_hook(hook)

    graphs, set_frame_hook = [], internals.frame_hook_setter()
    with internals.never_compiled(skipped, unhooked, caller := lambda f, x: f(x)):
        call = torch.compile(caller, backend=counting(graphs))
        call(skipped, x), call(unhooked, x)
        assert internals.dynamo_is_loaded() and not graphs
        call(lambda x: x.tan(), x)
        assert len(graphs) == 1


def test_dynamos_limits_are_lifted_and_its_variants_forgotten():
    graphs = []
    compiled = torch.compile(lambda x: x.sin(), backend=counting(graphs))
    with (
        internals.forgetting_compiled_code(),
        internals.lifted_limits(of_each_function=True),
        internals.compiling_for_checks(),
    ):
        for length in range(1, 11):
            compiled(torch.ones(length))
    assert len(graphs) == 10
    compiled(torch.ones(1))  # With the ten still there, Dynamo would be over its limit and run this eagerly.
    assert len(graphs) == 11


def test_a_backward_that_is_compiled_for_checks_runs_twice(x):
    compiled = torch.compile(lambda x: x.exp().sin().sin(), backend=internals.compiler_named("aot_eager"))
    compiled(x).sum().backward()
    with internals.compiling_for_checks():
        y = compiled(x).sum()
        assert torch.equal(*(torch.autograd.grad(y, x, retain_graph=True)[0] for _ in range(2)))
    assert not torch.is_deterministic_algorithms_warn_only_enabled()


def test_what_torch_compile_returns_is_told_from_what_it_was_given():
    def plain(x):
        return x

    assert internals.is_made_by_compile(torch.compile(plain, backend="eager"))
    assert not any(map(internals.is_made_by_compile, [plain, torch.compiler.disable(plain)]))


def test_a_custom_op_has_a_fake_kernel_and_a_built_in_has_none():
    torch.library.custom_op("ruletest_internals::copy", torch.clone, mutates_args=(), schema="(Tensor x) -> Tensor")
    assert internals.has_fake_kernel(torch.ops.ruletest_internals.copy.default)
    assert not internals.has_fake_kernel(torch.ops.aten.sin.default)


def test_gradchecks_own_tests_of_conventions_pass_and_fail(x):
    from torch.autograd.gradcheck import GradcheckError

    class Unbatched(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x: ctx.set_materialize_grads(False) or 2 * x)
        backward = staticmethod(lambda ctx, cotangent: torch.tensor(cotangent.tolist()))
        jvp = staticmethod(lambda ctx, tangent: torch.tensor(tangent.tolist(), dtype=tangent.dtype))

    class Careless(torch.autograd.Function):
        forward = staticmethod(lambda ctx, x, y: ctx.set_materialize_grads(False) or x + y)
        jvp = staticmethod(lambda ctx, *tangents: sum(1 if t is None else t for t in tangents))

    y = x.detach().cos().requires_grad_()
    tests = [
        (lambda f: internals.check_batched_gradient((x,), f(x), 0), torch.sin, Unbatched.apply),
        (lambda f: internals.check_batched_tangents(f, (x,)), torch.sin, Unbatched.apply),
        (lambda f: internals.check_undefined_tangents(f, (f(x, y),), (x, y)), torch.add, Careless.apply),
        (lambda f: internals.check_output_layouts([f(x)]), torch.sin, torch.Tensor.to_sparse),
    ]
    for test, right, wrong in tests:
        test(right)
        with pytest.raises((GradcheckError, ValueError)):
            test(wrong)


def test_a_node_tells_its_function_and_the_dtypes_of_its_results(x):
    assert internals.function_of(Double.apply(x).grad_fn) is Double
    assert internals.function_of(x.sin().grad_fn) is None
    assert list(internals.result_dtypes(x.bfloat16().grad_fn)) == [torch.bfloat16]


def test_the_nodes_without_arithmetic_have_these_names(x):
    matrix = x.view(1, 3)
    nodes = [matrix.grad_fn.next_functions[0][0], x.clone().grad_fn, matrix.permute(1, 0).grad_fn]
    nodes += [matrix.transpose(0, 1).grad_fn, matrix.grad_fn]
    assert tuple(node.name() for node in nodes) == internals.NODES_WITHOUT_ARITHMETIC


def test_the_function_of_cond_is_control_flow():
    from torch._higher_order_ops.cond import CondAutogradOp

    assert [internals.is_control_flow(each) for each in (CondAutogradOp, Double)] == [True, False]


def test_a_mode_can_run_the_kernel_of_a_custom_operator_and_see_inside_it():
    @torch.library.custom_op("internals::sine", mutates_args=())
    def sine(x: torch.Tensor) -> torch.Tensor:
        return x.sin()

    class Inside(internals.EagerDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            if func is not torch.ops.internals.sine.default:
                return func(*args, **(kwargs or {}))
            with self:
                return internals.call_kernel(func, args[0].device, args, kwargs or {})

    seen, ones = [], torch.ones(2)
    with Inside():
        sine(ones)
    assert seen[:2] == [torch.ops.internals.sine.default, torch.ops.aten.sin.default]


@pytest.fixture
def one_rank(monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", store=torch.distributed.HashStore(), world_size=1, rank=0)
    yield
    torch.distributed.destroy_process_group()


def test_the_store_and_the_members_of_a_collective(one_rank):
    class Members(internals.TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.extend(internals.members_of(args))
            return func(*args, **(kwargs or {}))

    seen = []
    with Members():
        torch.distributed.all_reduce(torch.ones(1))
    assert seen == [0]
    internals.default_store().set("sign", "1")
    assert internals.default_store().check(["sign"])


def test_what_the_data_parallel_wrappers_keep(one_rank):
    from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
    from torch.distributed.device_mesh import init_device_mesh
    from torch.distributed.fsdp import fully_shard

    wrapper = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(2, 2))
    assert not internals.has_comm_hook(wrapper)
    wrapper.register_comm_hook(None, allreduce_hook)
    assert internals.has_comm_hook(wrapper)
    mesh, unit = init_device_mesh("cpu", (1,)), torch.nn.Linear(2, 2)
    fully_shard(unit, mesh=mesh)
    assert internals.data_parallel_mesh(unit) == mesh
    for name in internals.FORWARD_HOOK_TABLES:
        assert [hook.__module__.startswith("torch.distributed.fsdp") for hook in vars(unit)[name].values()] == [True]


def test_the_hooks_of_a_leaf_can_be_listed(x):
    assert internals.hooks_of(x) == ([], [])
    x.register_hook(torch.neg), x.register_post_accumulate_grad_hook(print)
    assert internals.hooks_of(x) == ([torch.neg], [print])


def test_a_write_can_leave_the_version_as_it_was(x):
    with torch.no_grad(), internals.keeping_version(x):
        x.add_(1)
    assert internals.version(x) == 0


def test_a_mode_sees_gradients_being_turned_off():
    class Names(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append((func.__name__, *args))
            return func(*args, **(kwargs or {}))

    seen = []
    with Names(), torch.no_grad():
        assert seen[0] == (internals.GRAD_SWITCH, False)


def test_backward_hooks_can_be_left_out_and_their_function_is_plumbing(x):
    module = torch.nn.Tanh()
    module.register_full_backward_hook(lambda *_: (0 * x,)), module.register_full_backward_pre_hook(lambda *_: (0 * x,))
    assert len(internals.backward_hooks_of(module)) == 2
    assert internals.is_plumbing(internals.function_of(module(x).grad_fn))
    with internals.filtering_backward_hooks(lambda hook: False):
        assert torch.autograd.grad(module(x).sum(), x)[0].all()


@pytest.mark.parametrize(("again", "slope"), [(None, torch.exp), (lambda x: (2 * x).exp(), lambda x: (2 * x).exp())])
def test_a_checkpoint_can_recompute_with_another_function(x, again, slope):
    from torch.utils.checkpoint import checkpoint

    with internals.recomputing_through(lambda function: again):
        y = checkpoint(torch.exp, x, use_reentrant=False)
    assert torch.equal(torch.autograd.grad(y.sum(), x)[0], slope(x))


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_a_compiled_graph_is_a_function_from_which_the_compiled_call_can_be_found(x, backend):
    from ruletest.backends.torch._intercept import intercepting

    def step(x, *, scale):
        return scale * Double.apply(x)

    class Double(torch.autograd.Function):
        forward = backward = staticmethod(lambda ctx, x: 2 * x)

    def see(application, forward):
        seen.append((internals.is_compiled_graph(application.function), internals.running_compiled_call()))
        return forward(application)

    seen, compiled = [], torch.compile(step, backend=backend)
    compiled(x, scale=3)
    with intercepting(see):
        compiled(x, scale=3)
    assert seen == [(True, (step, (x,), {"scale": 3}))]
    assert internals.has_compiled() and internals.running_compiled_call() is None


def test_a_model_is_found_inside_its_wrappers():
    model = torch.nn.Linear(2, 2)
    assert internals.unwrapped(torch.compile(torch.nn.DataParallel(model))) is model


def test_the_tensors_of_a_trace_are_told_from_real_ones(x):
    with torch._subclasses.FakeTensorMode() as mode:
        assert internals.is_traced(mode.from_tensor(x)) and not internals.is_traced(x)


def test_a_save_announces_its_file(x, tmp_path, monkeypatch):
    events = []
    monkeypatch.setattr(internals.sys, "audit", lambda *event: events.append(event[:2]))
    with internals.announcing_saves():
        torch.save(x, file := str(tmp_path / "x.pt"))
    assert ("open", file) in events and torch.equal(torch.load(file), x)


def test_the_backend_of_a_group(one_rank):
    assert isinstance(internals.cpu_backend_of(torch.distributed.group.WORLD), torch.distributed.ProcessGroupGloo)
