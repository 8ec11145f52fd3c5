"""Sparse arguments are checked on their stored entries."""

import numpy as np
import pytest
from scipy import sparse
from scipy.sparse.linalg import spsolve

import ruletest

torch = pytest.importorskip("torch")
pytestmark = pytest.mark.filterwarnings("ignore:Sparse", "ignore::scipy.sparse.SparseEfficiencyWarning")

A = np.array([[4.0, 0, 0.5, 0], [0, 3, 0, -1.2], [0.7, 0, 5, 0], [0, 0, 0.3, 2]])
B = np.array([1.0, -2.0, 0.5, 3.0])
# These entries are unsorted, one place comes twice, and one entry is an explicit zero.
RAW = [2.0, 3.0, 4.0, 5.0, 1.0, 0.5, 0.0], ([3, 2, 1, 0, 0, 0, 1], [3, 2, 1, 0, 2, 2, 0])


def off_in_one_entry(error):
    factors = np.ones((4, 4))
    factors[0, 2] += error
    return factors


def solve_vjp(form, error):
    def vjp(a, b, w):
        adjoint = spsolve(a.T, w)
        return form(-np.outer(adjoint, spsolve(a, b)) * off_in_one_entry(error)), adjoint

    return vjp


MATRICES = {name: sparse.coo_array(A).asformat(name) for name in ("coo", "csr", "csc", "dia", "lil", "dok")} | {
    "bsr": sparse.bsr_array(A, blocksize=(2, 2)),
    "matrix": sparse.csr_matrix(A),
    "raw": sparse.coo_array(RAW),
    "unsorted": sparse.csr_array(([0.5, 4.0, 3.0, 5.0, 2.0], [2, 0, 1, 2, 3], [0, 2, 3, 4, 5])),
}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form"), [*((name, sparse.csc_array) for name in MATRICES), ("dia", np.asarray), ("raw", np.asarray)]
)
def test_the_adjoint_of_a_scipy_solve(name, form):
    matrix = MATRICES[name]

    def solve(a, b):
        assert type(a) is type(matrix)
        return spsolve(a, b)

    report = ruletest.check(solve, (matrix, B), vjp=solve_vjp(form, 0), only=("reverse", "mutation"))
    assert report.differentiated == ("a.data", "b")
    wrong = ruletest.examine(solve, (matrix, B), vjp=solve_vjp(form, 0.01), level="quick")
    assert wrong.verdict == "fail" and "a.data[" in str(wrong)


@pytest.mark.parametrize("name", ["csr", "lil"])
@pytest.mark.parametrize(("sign", "verdict"), [(-1, "pass"), (1, "fail")])
def test_a_tangent_is_a_sparse_matrix(name, sign, verdict):
    def jvp(a, b, da, db):
        return spsolve(a, db + sign * da @ spsolve(a, b))

    assert ruletest.examine(lambda a, b: spsolve(a, b), (MATRICES[name], B), jvp=jvp).verdict == verdict


@pytest.mark.parametrize(
    ("grad", "verdict"),
    [
        (lambda m: 2 * m, "pass"),
        (lambda m: 2 * m.data, "pass"),
        (lambda m: 2 * m.T, "fail"),
        (lambda m: 2 * sparse.triu(m), "fail"),
        (lambda m: sparse.eye_array(7), "fail"),
    ],
)
def test_a_gradient_is_a_matrix_or_the_stored_entries(grad, verdict):
    assert ruletest.examine(lambda m: (m * m).sum(), (MATRICES["csr"],), grad=grad).verdict == verdict


def test_a_sparse_result_has_a_sparse_cotangent():
    ruletest.check(lambda m: m @ m, (MATRICES["csr"],), vjp=lambda m, w: w @ m.T + m.T @ w)
    assert not ruletest.examine(lambda m: m @ m, (MATRICES["csr"],), vjp=lambda m, w: 2 * w @ m.T)


def test_a_write_to_the_entries_is_found_and_the_callers_matrix_is_kept():
    def doubling(m):
        m.data *= 2
        return m.sum()

    matrix = sparse.csr_array(A)
    report = ruletest.examine(doubling, (matrix,), grad=lambda m: np.full(m.nnz, 2.0))
    assert "overwrites m.data" in str(report)
    assert (matrix.toarray() == A).all()


def test_a_scipy_matrix_beside_a_tensor_is_not_left_out_silently():
    report = ruletest.examine(lambda m, x: x * m.sum(), (MATRICES["csr"], torch.tensor(B, requires_grad=True)))
    assert report.verdict == "inconclusive" and "m is a numpy array" in str(report)


TENSORS = {
    "coo": lambda dense: dense.to_sparse(),
    "hybrid": lambda dense: dense.to_sparse(1),
    "csr": lambda dense: dense.to_sparse_csr(),
    "csc": lambda dense: dense.to_sparse_csc(),
    "bsr": lambda dense: dense.to_sparse_bsr((2, 2)),
    "bsc": lambda dense: dense.to_sparse_bsc((2, 2)),
    "float32": lambda dense: dense.float().to_sparse(),
    "raw": lambda dense: torch.sparse_coo_tensor(RAW[1], RAW[0], dtype=dense.dtype, check_invariants=True),
}


def product(form, error):
    class Product(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a, x):
            ctx.save_for_backward(a, x)
            return a.to_dense() @ x

        @staticmethod
        def backward(ctx, w):
            a, x = ctx.saved_tensors
            return form(torch.outer(w, x) * w.new_tensor(off_in_one_entry(error))), a.to_dense().T @ w

    return lambda a, x: Product.apply(a, x)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "form"),
    [*((name, torch.Tensor.to_sparse) for name in TENSORS), ("bsr", torch.clone), ("raw", torch.clone)],
)
def test_a_function_of_a_sparse_tensor(name, form):
    a = TENSORS[name](torch.tensor(A)).requires_grad_()
    args = a, torch.tensor(B, dtype=a.dtype, requires_grad=True)
    assert ruletest.check(product(form, 0), args, level="quick").differentiated == ("a.values()", "x")
    wrong = ruletest.examine(product(form, 0.01), args, level="quick")
    assert wrong.verdict == "fail" and "a.values()[" in str(wrong)


def test_a_rule_that_is_wrong_only_on_repeated_places():
    class SumOfSquares(torch.autograd.Function):
        @staticmethod
        def forward(ctx, a):
            ctx.save_for_backward(a)
            return a._values().square().sum()

        @staticmethod
        def backward(ctx, w):
            return 2 * w * ctx.saved_tensors[0]

    raw = TENSORS["raw"](torch.tensor(A))
    ruletest.check(SumOfSquares.apply, (raw.coalesce().requires_grad_(),), level="quick")
    assert ruletest.examine(SumOfSquares.apply, (raw.requires_grad_(),), level="quick").verdict == "fail"


@pytest.mark.parametrize("fn", [lambda a: torch.sparse.softmax(a, 1), lambda a: torch.sparse.mm(a, a)])
def test_built_ins_with_sparse_results(fn):
    ruletest.check(fn, (torch.tensor(A).to_sparse().requires_grad_(),))


def test_a_module_with_a_sparse_parameter_and_a_sparse_buffer():
    class Propagate(torch.nn.Module):
        def __init__(self):
            super().__init__()
            self.edges = torch.nn.Parameter(torch.tensor(A).float().to_sparse())
            self.register_buffer("mask", torch.eye(4).to_sparse())

        def forward(self, x):
            return torch.sparse.mm(self.edges, torch.sparse.mm(self.mask, x)).tanh()

    report = ruletest.check(Propagate(), (torch.full((4, 2), 0.1),))
    assert report.differentiated == ("self.edges.values()",)
    assert "differenced in float32" not in str(report)


@pytest.mark.parametrize("kind", ["BCOO", "BCSR"])
@pytest.mark.parametrize(("factor", "verdict"), [(2, "pass"), (2.1, "fail")])
def test_a_jax_sparse_matrix(kind, factor, verdict):
    jax = pytest.importorskip("jax")
    from jax.experimental import sparse as jax_sparse

    square = jax.custom_vjp(lambda v: v * v)
    square.defvjp(lambda v: (v * v, v), lambda v, w: (factor * v * w,))
    matrix = getattr(jax_sparse, kind).from_scipy_sparse(sparse.csr_matrix(A[:1], dtype=np.float32))
    report = ruletest.examine(jax.jit(lambda m: square(m.data).sum() + m @ B), (matrix,), only="reverse")
    assert report.verdict == verdict and "m.data" in str(report)
