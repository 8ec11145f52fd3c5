"""Faults in the linear algebra and rotations of JAX 0.10, each against a closed form and without ruletest."""

import numpy as np
import pytest

from ._jax import assert_wrong, jax, release
from ._proofs import proves

jnp = jax.numpy
Rotation = pytest.importorskip("jax.scipy.spatial.transform").Rotation
pytestmark = release


def moved(t, base, index=(0, 0)):
    """The array with t added to one entry."""
    return jnp.asarray(base, dtype=t.dtype).at[index].add(t)


@proves("rotation_from_vector")
def test_rotation_from_the_zero_vector():
    assert_wrong(jax.grad(lambda t: Rotation.from_rotvec(moved(t, [0, 0, 0], 2)).as_matrix()[1, 0]), 0, true=1)  # sin t


@proves("rotation_vector")
def test_rotation_vector_of_no_turn():
    assert_wrong(
        jax.grad(lambda t: Rotation.from_quat(moved(t, [0, 0, 0, 1], 0)).as_rotvec()[0]), 0, true=2
    )  # 2 atan t


@proves("det")
def test_det_whose_zero_pivot_is_not_the_last():
    assert_wrong(jax.grad(lambda t: jnp.linalg.det(moved(t, np.diag([0, 1, 2, 3])))), 0, true=6)  # 6 t


@proves("det")
def test_det_curvature_below_rank_n_minus_one():
    def det(t):  # t^2
        return jnp.linalg.det(moved(t, moved(t, np.diag([1, 1, 0, 0]), (2, 2)), (3, 3)))

    assert_wrong(jax.grad(jax.grad(det)), 0, true=2)


@proves("lstsq")
def test_lstsq_at_repeated_singular_values():
    assert_wrong(
        jax.grad(lambda t: jnp.linalg.lstsq(moved(t, np.eye(2)), jnp.ones(2))[0][0]), 0, true=-1
    )  # 1 / (1 + t)


@proves("lstsq_residuals")
def test_lstsq_residuals_of_an_exact_fit():
    def residual(t):  # t^2
        return jnp.linalg.lstsq(jnp.array([[1.0], [0.0]]), moved(t, [1, 0], 1))[1][0]

    assert_wrong(jax.grad(residual), 0, true=0)


@proves("polar_decomposition")
def test_polar_decomposition_at_the_identity():
    def stretch(t):  # 1 + t
        return jax.scipy.linalg.polar(moved(t, np.eye(2)), method="svd")[1][0, 0]

    assert_wrong(jax.grad(stretch), 0, true=1)


@proves("nuclear_norm")
def test_nuclear_norm_curvature_at_the_identity():
    norm = jax.grad(lambda t: jnp.linalg.matrix_norm(moved(t, np.eye(2), (0, 1)), ord="nuc"))  # hypot(2, t)
    assert_wrong(jax.grad(norm), 0, true=0.5)


@proves("operator_norm")
def test_operator_norm_curvature_at_rank_one():
    norm = jax.grad(lambda t: jnp.linalg.matrix_norm(moved(t, np.diag([1, 0, 0]), (1, 0)), ord=2))  # hypot(1, t)
    assert_wrong(jax.grad(norm), 0, true=1)


@proves("lu", "lu_factor")
def test_lu_with_a_last_pivot_of_zero():
    def pivot(t):  # 1 - 2 / (2 + t)
        return jax.scipy.linalg.lu_factor(moved(t, [[2, 2], [1, 1]]))[0][1, 1]

    assert_wrong(jax.grad(pivot), 0, true=0.5)


@proves("lstsq_residuals")
def test_lstsq_residuals_curvature_at_repeated_singular_values():
    def residual(t):  # 1 / (1 + t^2)
        return jnp.linalg.lstsq(moved(t, np.eye(3, 2), (2, 0)), jnp.array([0.0, 1.0, 1.0]))[1][0]

    assert_wrong(jax.grad(jax.grad(residual)), 0, true=-2)
