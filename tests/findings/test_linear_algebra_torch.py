"""Faults in the linear algebra of torch 2.13, each against a closed form and without ruletest."""

import math

import pytest

from ._proofs import proves
from ._torch import assert_wrong, backward, forward, release, reverse, tensor, torch

pytestmark = release


def matrix(t, rows):
    """The matrix with t added to its first entry."""
    base = tensor(rows)
    return base + t * torch.eye(base.numel(), dtype=base.dtype)[0].reshape(base.shape)


@proves("det")
@pytest.mark.parametrize("mode", [forward, backward])
def test_det_at_a_singular_matrix(mode):
    assert_wrong(mode(lambda t: torch.linalg.det(matrix(t, [[1, 2], [2, 4]]))), 0, true=4)  # det = 4 t


@proves("det")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_det_over_forward_mode(outer):
    assert_wrong(outer(forward(lambda t: torch.linalg.det(matrix(t, [[2, 0], [0, 3]])))), 0, true=0)  # 6 + 3 t


@proves("det")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_det_curvature_at_the_zero_matrix(outer):
    assert_wrong(outer(reverse(lambda t: torch.linalg.det(t * tensor([[1, 0], [0, 1]])))), 0, true=2)  # t^2


@proves("logdet", "slogdet")
@pytest.mark.parametrize("outer", [forward, reverse])
@pytest.mark.parametrize("logarithm", [torch.logdet, lambda a: torch.linalg.slogdet(a).logabsdet])
def test_log_determinant_over_forward_mode(outer, logarithm):
    assert_wrong(outer(forward(lambda t: logarithm(matrix(t, [[2, 0], [0, 1]])))), 0, true=-0.25)  # log(2 + t)


@proves("solve")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_solve_over_forward_mode(outer):
    def solution(t):  # 1 / (1 + t)
        return torch.linalg.solve(matrix(t, [[1, 0], [0, 1]]), tensor([1, 1]))[0]

    assert_wrong(outer(forward(solution)), 0, true=2)


@proves("cholesky_inverse")
def test_cholesky_inverse_in_forward_mode():
    def corner(t):  # 2 / (2 + t)^2
        return torch.cholesky_inverse(matrix(t, [[2, 0], [1, 1]]))[0, 0]

    assert reverse(corner)(tensor(0)).item() == pytest.approx(-0.5)
    assert_wrong(forward(corner), 0, true=-0.5)


@proves("vander")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_vander_over_forward_mode_at_zero(outer):
    assert_wrong(outer(forward(lambda t: torch.linalg.vander(t.reshape(1), N=3)[0, 2])), 0, true=2)  # t^2


@proves("lu", "lu_factor")
@pytest.mark.parametrize("mode", [forward, reverse])
@pytest.mark.parametrize("factor", [lambda a: torch.linalg.lu(a).U, lambda a: torch.linalg.lu_factor_ex(a).LU])
def test_lu_with_a_last_pivot_of_zero(mode, factor):
    assert_wrong(mode(lambda t: factor(matrix(t, [[2, 2], [1, 1]]))[1, 1]), 0, true=0.5)  # 1 - 2 / (2 + t)


def reflected(t, tau):
    """-tau t: the second entry of (I - tau v v') e1 for v = (1, t)."""
    return torch.linalg.householder_product(t * tensor([[0], [1]]), tau.reshape(1))[1, 0]


@proves("householder_product")
@pytest.mark.parametrize("mode", [forward, reverse])
def test_householder_product_with_a_singular_reflector(mode):
    assert_wrong(mode(lambda t: reflected(t, tensor(1))), 0, true=-1)


@proves("householder_product")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_householder_product_over_forward_mode(outer):
    def entry(t):  # 1 - tau t^2, with tau = 3
        return torch.linalg.householder_product(t * tensor([[0, 0], [1, 0]]), tensor([3]))[1, 1]

    assert reverse(reverse(entry))(tensor(1)).item() == pytest.approx(-6)
    assert_wrong(outer(forward(entry)), 1, true=-6)


@proves("ormqr")
def test_ormqr_with_a_singular_reflector():
    def entry(t):  # -t
        return torch.ormqr(t * tensor([[0], [1]]), tensor([1]), tensor([[1], [0]]))[1, 0]

    assert_wrong(reverse(entry), 0, true=-1)


def test_matrix_exp_of_a_large_cotangent():
    """The suite warns of this and does not fail it, since only an extreme cotangent shows it."""
    size = 1e24
    gradient = reverse(lambda t: size * torch.linalg.matrix_exp(matrix(t, [[1, 0], [0, 0]]))[0, 0])
    assert_wrong(lambda t: gradient(t) / size, 0, true=math.e)


@proves("nuclear_norm")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_nuclear_norm_curvature_at_the_identity(outer):
    norm = reverse(lambda t: torch.linalg.matrix_norm(matrix(t, [[1, 0], [0, 1]]), "nuc"))  # 2 + t
    assert_wrong(outer(norm), 0, true=0)


@proves("operator_norm")
@pytest.mark.parametrize("outer", [forward, reverse])
def test_operator_norm_curvature_at_rank_one(outer):
    norm = reverse(lambda t: torch.linalg.matrix_norm(matrix(t, [[0, 0, 0], [1, 0, 0], [0, 0, 0]]), 2))  # hypot(1, t)
    assert_wrong(outer(norm), 0, true=1)


@proves("pinv")
def test_compiled_pinv_of_a_complex_matrix():
    a = torch.tensor([[1j, 0, 0], [0, 1, 0]], dtype=torch.complex128, requires_grad=True)
    compiled = torch.compile(lambda a: torch.linalg.pinv(a), backend="aot_eager")
    assert torch.linalg.pinv(a)[0, 0].item() == pytest.approx(-1j)
    assert compiled(a)[0, 0].item() == pytest.approx(1j)


@proves("lstsq_residuals")
def test_lstsq_residuals_without_unknowns():
    def residual(t):  # t^2
        return torch.linalg.lstsq(tensor([[], []]), t * tensor([[1], [0]]), driver="gels").residuals[0]

    assert_wrong(residual, 3, true=9)


@proves("eigh")
def test_eigh_in_reverse_over_forward_mode():
    def entry(t):  # the cosine of half of atan(2 t)
        return torch.linalg.eigh(tensor([[1, 0], [0, 2]]) + t * tensor([[0, 1], [1, 0]]))[1][0, 0].abs()

    assert_wrong(reverse(forward(entry)), 0, true=-1)
