"""Programs of in-place and pure rules, on each engine's storage."""

import numpy as np
import pytest

import ruletest
from ruletest import Engine, Unsupported, UsageError, array, inplace
from ruletest._spec.in_place.language import with_handle
from ruletest.specs.factorisations import qr
from ruletest.specs.inplace_arrays import axpy, matmul_into, scale_in_place
from ruletest.specs.inplace_factorisations import qr_into
from ruletest.specs.products import matmul

RNG = np.random.default_rng(0)
A, B = RNG.normal(size=(2, 3, 2))
TANGENTS = RNG.normal(size=(2, 3, 3, 2))  # an argument, a lane
COTANGENTS = RNG.normal(size=(3, 3, 2))
STEP = 1e-6


def use(xp, q, r):
    return xp.sin(q @ r) * q * q


def factorise_twice(rule):
    def twice(tape, a, b):
        q, r = tape.zeros((3, 2), a.dtype), tape.zeros((2, 2), a.dtype)
        tape.call(rule, a, q, r)
        first = tape.call(use, q, r)
        tape.write(a, b)
        tape.call(rule, a, q=q, r=r)
        return tape.call(lambda xp, u, v: u * v, first, tape.call(use, q, r))

    return twice


def derivative(lane):
    def pure(step):
        a, b = A + step * TANGENTS[0, lane], B + step * TANGENTS[1, lane]
        return use(np, *np.linalg.qr(a)) * use(np, *np.linalg.qr(b))

    return (pure(STEP) - pure(-STEP)) / (2 * STEP)


def without_chunks(spec):
    twin = with_handle(spec, inplace.Handle)
    twin._rule.formulas = {name: spec._rule.formulas[name] for name in ("jvp", "vjp")}
    return twin


def only_chunks(spec):
    twin = with_handle(spec, inplace.Handle)
    twin._rule.formulas = {name: spec._rule.formulas[name] for name in ("chunked_jvp", "chunked_vjp")}
    return twin


def arrays(backend, *hosts):
    return tuple(backend.from_host(np.asarray(host), "float64") for host in hosts)


RULES = {
    "written": qr_into,
    "without chunks": without_chunks(qr_into),
    "only chunks": only_chunks(qr_into),
    "derived": inplace.derive(qr, into=("q", "r"), scratch="a", name="derived_qr_into"),
}


@pytest.mark.parametrize("rule", RULES)
def test_factorising_twice_into_the_same_buffers(backend, rule):
    engine, args = Engine(backend), arrays(backend, A, B)
    f = inplace.program(factorise_twice(RULES[rule]), engine)
    expected = np.stack([derivative(lane) for lane in range(3)])

    np.testing.assert_allclose(engine.jvp(f, args, arrays(backend, *TANGENTS[:, 0]))[1], expected[0], atol=1e-8)
    np.testing.assert_allclose(engine.jvp_many(f, args, arrays(backend, *TANGENTS))[1], expected, atol=1e-8)

    products = np.einsum("wij,vij->wv", COTANGENTS, expected)
    pullback = engine.vjp(f, args)[1]
    singles = [[backend.to_host(g) for g in pullback(w)] for w in arrays(backend, *COTANGENTS)]
    np.testing.assert_allclose(np.einsum("waij,avij->wv", singles, TANGENTS), products, atol=1e-8)
    chunk = [backend.to_host(g) for g in engine.vjp_many(f, args)[1](*arrays(backend, COTANGENTS))]
    np.testing.assert_allclose(np.einsum("awij,avij->wv", chunk, TANGENTS), products, atol=1e-8)
    np.testing.assert_array_equal([backend.to_host(arg) for arg in args], [A, B])


def test_the_tape_does_not_repair_memory(backend):
    class Forgetful(inplace.Handle):
        def restore(self):
            pass

    engine, args = Engine(backend), arrays(backend, A, B)
    right, wrong = (
        engine.vjp(inplace.program(factorise_twice(rule), engine), args)[1](*arrays(backend, COTANGENTS[0]))
        for rule in (qr_into, with_handle(qr_into, Forgetful))
    )
    np.testing.assert_allclose(backend.to_host(wrong[1]), backend.to_host(right[1]))  # of the later call
    assert np.abs(backend.to_host(wrong[0] - right[0])).max() > 1e-3


def test_rules_get_the_engines_own_storage(backend):
    seen = []

    @inplace.spec(x=inplace.updated(array()))
    def look(x):
        seen.append(type(x))

    inplace.program(lambda tape, x: tape.call(look, x) or x, backend.name)(*arrays(backend, A))
    assert [kind.__name__ for kind in seen] == [backend.storage().name.removeprefix("jax.")]


def test_buffers_in_containers_constants_and_one_buffer_for_two_arguments(backend):
    def steps(tape, p, *, alpha):
        w, doubling = p["w"], tape.buffer(tape.xp.asarray(2.0, dtype=alpha.dtype))
        square = tape.call(matmul, w, w)
        tape.call(matmul_into, w, w, w)
        tape.call(scale_in_place, square, doubling)
        return {"sum": tape.call(axpy, alpha, square, w), "rest": (square, None)}

    engine, (w, alpha) = Engine(backend), arrays(backend, A[:2], 0.5)
    f = inplace.program(steps, engine)
    np.testing.assert_allclose(backend.to_host(f({"w": w}, alpha=alpha)["rest"][0]), 2 * A[:2] @ A[:2])
    dw, dalpha = engine.grad(lambda w, alpha: engine.xp.sum(f({"w": w}, alpha=alpha)["sum"]), (0, 1))(w, alpha)
    np.testing.assert_allclose(backend.to_host(dw), 2 * (np.ones((2, 2)) @ A[:2].T + A[:2].T @ np.ones((2, 2))))
    np.testing.assert_allclose(backend.to_host(dalpha), 2 * np.sum(A[:2] @ A[:2]))


def test_a_fresh_result_beside_a_buffer(backend, examine):
    @inplace.spec(x=inplace.updated(array("m n")), returns=("x", None), pure=lambda xp, x: (x * x, xp.sum(x)))
    def square_and_sum(xp, memory, saved, x):
        memory.save()
        saved.twice, total = 2 * x[...], xp.sum(x[...])
        x[...] = saved.twice * saved.twice / 4
        return x, total

    @square_and_sum.jvp
    def _(xp, memory, saved, dx):
        memory.clear()
        memory.x.accumulate(saved.twice * dx.x)
        return None, xp.sum(dx.x)

    @square_and_sum.vjp
    def _(memory, saved, dy):
        memory.clear()
        memory.x.accumulate(saved.twice * dy[0] + dy[1])
        memory.restore()

    results = examine(square_and_sum, backend, "mutation", "forward", "reverse", "restore")
    assert {result.status for result in results} == {"pass"}, results


def test_a_second_derivative_is_refused_and_not_wrong(backend):
    engine, (x, alpha) = Engine(backend), arrays(backend, A, 0.5)
    scale = scale_in_place.rule(engine)
    slope = engine.grad(lambda x: engine.xp.sum(scale(x * x, alpha)))
    np.testing.assert_allclose(backend.to_host(slope(x)), A)
    with pytest.raises(Unsupported, match="cannot be differentiated again"):
        engine.grad(lambda x: engine.xp.sum(slope(x)))(x)


def test_torch_drives_a_program_with_its_own_autograd():
    torch = pytest.importorskip("torch")
    args = [torch.tensor(host, requires_grad=True) for host in (A, B)]
    assert torch.autograd.gradcheck(inplace.program(factorise_twice(qr_into), "torch"), args, fast_mode=True)


@pytest.mark.parametrize("backend", ["torch", "jax"], indirect=True)
def test_a_program_can_be_mapped_over_its_inputs(backend):
    f = inplace.program(lambda tape, x, alpha: tape.call(scale_in_place, x, alpha), backend.name)
    (scaled,) = backend.vmap(lambda xs: [f(*xs)])(arrays(backend, [A, B], [2.0, 3.0]))
    np.testing.assert_array_equal(backend.to_host(scaled), [2 * A, 3 * B])


@pytest.mark.parametrize("backend", ["numpy", "torch"], indirect=True)
def test_a_view_is_an_alias_only_entry_for_entry(backend):
    storage = backend.storage()
    buffer = storage.allocate(*arrays(backend, A[:2]))
    others = (buffer[...], buffer.T, buffer[:1], storage.read(buffer))
    assert [storage.is_alias(other, buffer) for other in others] == [True, False, False, False]
    assert [storage.overlaps(other, buffer) for other in others] == [True, True, True, False]


def test_jax_compiles_a_program():
    jax = pytest.importorskip("jax")
    f = inplace.program(factorise_twice(qr_into), "jax")
    with jax.enable_x64(True):
        gradient = jax.jit(jax.grad(lambda a, b: (f(a, b) * COTANGENTS[0]).sum(), (0, 1)))(A.copy(), B.copy())
    assert np.vdot(np.array(gradient), TANGENTS[:, 0]) == pytest.approx(np.vdot(COTANGENTS[0], derivative(0)))


def test_a_program_can_be_checked_like_any_function():
    assert ruletest.examine(inplace.program(factorise_twice(qr_into), "numpy"), (A, B)).verdict == "pass"


def spoil(tape, a):
    tape.call(qr_into, a, tape.zeros((3, 2), a.dtype), tape.zeros((2, 2), a.dtype))
    return a


@inplace.spec(x=inplace.updated(array()), returns="x")
def returns_a_copy(memory, x):
    return memory.x.value


KEPT = []


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (spoil, "returns is undefined: qr_into used that buffer as scratch"),
        (lambda tape, a: tape.call(lambda xp, a: a, spoil(tape, a)), "undefined: qr_into"),
        (lambda tape, a: spoil(tape, spoil(tape, a)), "argument a of qr_into is undefined"),
        (lambda tape, a: tape.call(scale_in_place, A, a), "argument x of scale_in_place must be a buffer"),
        (lambda tape, a: tape.call(qr_into, a), r"qr_into\(a, q, r\): missing"),
        (lambda tape, a: tape.call(returns_a_copy, a), "declared to be x itself, but is a fresh array"),
        (lambda tape, a: tape.call(RULES["derived"], a, a, tape.zeros((3,), a.dtype)), r"r must have shape \(2, 2\)"),
        (lambda tape, a: tape.write(a, tape.zeros((2,), a.dtype)), "Cannot write a <float64 buffer of shape"),
        (lambda tape, a: tape.buffer([1.0]), "needs a numpy array, not a list"),
        (lambda tape, a: A, "must be a buffer, not a ndarray"),
        (lambda tape, a: KEPT.append(a) or KEPT[0], "a buffer of another run"),
    ],
)
def test_misuse_is_named(body, message):
    with pytest.raises(UsageError, match=message):
        ruletest.engine("numpy").vjp(inplace.program(body, "numpy"), (A,))[1](A)
