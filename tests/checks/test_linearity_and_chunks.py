"""`linearity` and `chunks`: a broken rule fails each, and its mended twin passes."""

import pytest

from ruletest import Level, array, examine, spec
from ruletest._spec.running import run_item

CHUNKS_ALONE = {"level": Level.STANDARD, "seed": 0, "is_known": lambda _: True, "checks": ["chunks"]}
MODES = pytest.mark.parametrize(("mode", "kind"), [("forward", "jvp"), ("reverse", "vjp")])


@pytest.mark.slow
@MODES
@pytest.mark.parametrize(
    ("distort", "words"),
    [
        (lambda xp, s: s, None),
        (lambda xp, s: xp.clip(s, -1e4, 1e4), "look for a clip"),
        (lambda xp, s: xp.where(xp.abs(s) < 1e-3, 0 * s, s), "a threshold"),
        (lambda xp, s: s + 1e-9, "not linear"),
        (lambda xp, s: xp.ones_like(s), "that is not used"),
        (lambda xp, s: s * xp.abs(s) / (xp.max(xp.abs(s)) + 1e-300), "not additive"),
        (lambda xp, s: s * s / s, "must give a zero"),
    ],
    ids=["mended", "clipped", "tiny ones dropped", "an offset", "ignored", "only homogeneous", "NaN at zero"],
)
def test_linearity(on, mode, kind, distort, words):
    rule = on.rule(on.xp.sin, **{kind: lambda x, seed: on.xp.cos(x) * distort(on.xp, seed)})
    if words is None:
        on.passes(rule, "linearity", mode=mode)
    else:
        assert words in on.fails(rule, "linearity", mode=mode)


@MODES
def test_a_rule_that_loses_only_extreme_directions_gets_a_warning(on, mode, kind):
    rule = on.rule(on.xp.sin, **{kind: lambda x, s: on.xp.cos(x) * on.xp.where(on.xp.abs(s) < 1e-12, 0 * s, s)})
    [result] = on.examine(rule, "linearity", mode=mode)
    assert result.status == "pass" and "loses an extreme one" in result.warnings[0]
    assert "loses an extreme one" in on.fails(rule, "linearity", mode=mode, strict=True)


def test_linearity_with_an_absent_tangent(on):
    def rule(alone):
        def jvp(x, y, s, t):
            return alone * t if s is None else s if t is None else s - t

        return on.rule(lambda x, y: x - y, jvp=jvp)

    on.passes(rule(-1), "linearity", on.array(), on.array())
    assert "an absent tangent" in on.fails(rule(1), "linearity", on.array(), on.array())


@pytest.mark.parametrize("on", ["numpy", "torch"], indirect=True)  # JAX's pullbacks are given zeros
def test_linearity_with_one_output_at_a_time(on):
    def rule(alone):
        def vjp(x, g, h):
            return alone * h if g is None else 2 * g if h is None else 2 * g + 3 * h

        return on.rule(lambda x: (2 * x, 3 * x), vjp=vjp)

    on.passes(rule(3), "linearity")
    assert "an absent cotangent" in on.fails(rule(0), "linearity")


def centred(on, kind, chunked):
    """x minus the mean of each column, which is its own derivative and adjoint."""

    def centre(x):
        return x - on.xp.mean(x, axis=0)

    formulas = {kind: lambda x, seed: centre(seed), f"chunked_{kind}": lambda x, seeds: chunked(on.xp, seeds)}
    return on.rule(centre, **formulas)


def mended(xp, seeds):
    return seeds - xp.mean(seeds, axis=1, keepdims=True)


@pytest.mark.slow
@MODES
@pytest.mark.parametrize(
    ("chunked", "words"),
    [
        (mended, None),
        (lambda xp, s: s - xp.mean(s, axis=0), "an axis that takes in the batch"),
        (lambda xp, s: s - xp.mean(s, axis=1), "of 3"),
        (lambda xp, s: mended(xp, s) * (2 if s.shape[0] == 1 else 1), "lane 0 of 1"),
        (lambda xp, s: mended(xp, s) * (1 + 1e-6), "lane 0 of 3"),
    ],
    ids=["mended", "the lane axis", "broadcasts when k is an axis length", "a last chunk of one", "a millionth"],
)
def test_chunks(on, mode, kind, chunked, words):
    if words is None:
        on.passes(centred(on, kind, chunked), "chunks", mode=mode)
    else:
        assert words in on.fails(centred(on, kind, chunked), "chunks", mode=mode)


@pytest.mark.parametrize("on", ["numpy"], indirect=True)
@pytest.mark.parametrize("keepdims", [True, False])
def test_a_spec_s_chunked_formula_that_raises_is_at_fault(on, keepdims):
    """The spec offers chunks, so the exception is no refusal."""

    @spec(a=array("5 2"))
    def centre(xp, a):
        return a - xp.mean(a, axis=0)

    centre.vjp(lambda xp, dy: dy - xp.mean(dy, axis=0))
    centre.chunked_vjp(lambda xp, dy: dy - xp.mean(dy, axis=1, keepdims=keepdims))
    results = run_item(centre, on.name, "rule", **CHUNKS_ALONE)
    assert {str(r.status) for r in results if r.mode == "reverse"} == {"pass" if keepdims else "fail"}


@pytest.mark.parametrize(("order", "status"), [(1, "pass"), (-1, "fail")])
def test_chunks_as_a_sequence(on, order, status):
    @spec(a=array("n"))
    def double(xp, a):
        return 2 * a

    double.vjp(lambda dy: 2 * dy)
    double.chunked_vjp(sequence=True)(lambda dy: [2 * lane for lane in dy[::order]])
    assert {str(r.status) for r in run_item(double, on.name, "rule", **CHUNKS_ALONE) if r.mode == "reverse"} == {status}


def test_a_loop_is_not_compared_with_itself(on):
    assert "compared with itself" in on.skips(on.xp.sin, "chunks", vjp=lambda x, g: on.xp.cos(x) * g)


@pytest.mark.parametrize("on", ["torch"], indirect=True)
def test_a_torch_vmap_rule_that_takes_the_batch_to_be_in_front(on):
    import torch

    def rule(moves_batch):
        class Total(torch.autograd.Function):
            forward = staticmethod(lambda x: x.cumsum(-1))
            setup_context = staticmethod(lambda ctx, inputs, output: None)
            backward = staticmethod(lambda ctx, g: g.flip(-1).cumsum(-1).flip(-1))

            @staticmethod
            def vmap(info, dims, x):
                return Total.apply(x.movedim(dims[0], 0) if moves_batch else x), 0

        return Total.apply

    on.passes(rule(True), "chunks", mode="vmap")
    assert "in lane 0 of 3" in on.fails(rule(False), "chunks", mode="vmap")


@pytest.mark.medium
@pytest.mark.parametrize("on", ["jax"], indirect=True)
def test_a_jax_callback_that_sums_over_the_batch(on):
    import jax

    def rule(method):
        def centre(x):
            like = jax.ShapeDtypeStruct(x.shape, x.dtype)
            return jax.pure_callback(lambda host: host - host.mean(), like, x, vmap_method=method)

        f = jax.custom_jvp(centre)
        f.defjvps(lambda t, y, x: t - t.mean())
        return f

    on.passes(rule("sequential"), "chunks", mode="vmap")
    assert "takes in the batch" in on.fails(rule("broadcast_all"), "chunks", mode="vmap")


@pytest.mark.parametrize("on", ["numpy"], indirect=True)
def test_numpy_has_no_map_over_inputs(on):
    assert "cannot map" in on.skips(centred(on, "vjp", mended), "chunks", mode="vmap")


def test_a_derivative_that_underflows_under_a_tiny_cotangent_is_still_linear():
    torch = pytest.importorskip("torch")
    x = torch.tensor(8.5, requires_grad=True)  # the slope is -5e-32, in float32
    results = examine(torch.erfc, (x,), only=["reverse", "linearity"]).results
    assert {str(result.status) for result in results if result.check == "linearity"} == {"pass"}


@pytest.mark.medium
@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_rounding_that_is_mostly_an_exact_zero_is_no_difference_between_lanes(dtype):
    torch = pytest.importorskip("torch")
    for seed in range(8):
        torch.manual_seed(seed)
        x, weight = (9 * torch.rand(1, dtype=getattr(torch, dtype)).requires_grad_() for _ in range(2))
        report = examine(lambda x, w: torch.nn.functional.layer_norm(x, (1,), w), (x, weight), only="chunks", seed=seed)
        assert not report.failures


def test_a_subnormal_gradient_is_additive_to_its_own_spacing():
    torch = pytest.importorskip("torch")
    x = torch.linspace(0.1, 1, 50, requires_grad=True)
    assert not examine(lambda x: x * 1e-43, (x,), only="linearity").failures
