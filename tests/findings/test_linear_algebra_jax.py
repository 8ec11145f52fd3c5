"""Faults in the linear algebra and rotations of JAX 0.10, each against a closed form and without ruletest."""

import numpy as np
import pytest

jax = pytest.importorskip("jax")
jnp = jax.numpy
Rotation = pytest.importorskip("jax.scipy.spatial.transform").Rotation
pytestmark = pytest.mark.skipif(not jax.__version__.startswith("0.10."), reason="findings about JAX 0.10")


def assert_wrong(derivative, true):
    """At t = 0."""
    with jax.enable_x64(True):
        got = float(jax.jit(derivative)(0.0))
    print(f"JAX gives {got}, the true value is {true}")
    assert got != pytest.approx(true, rel=1e-3, abs=1e-3)


def moved(t, base, index=(0, 0)):
    """The array with t added to one entry."""
    return jnp.asarray(base, dtype=t.dtype).at[index].add(t)


def test_rotation_from_the_zero_vector():
    assert_wrong(jax.grad(lambda t: Rotation.from_rotvec(moved(t, [0, 0, 0], 2)).as_matrix()[1, 0]), true=1)  # sin t


def test_rotation_vector_of_no_turn():
    assert_wrong(jax.grad(lambda t: Rotation.from_quat(moved(t, [0, 0, 0, 1], 0)).as_rotvec()[0]), true=2)  # 2 atan t


def test_det_whose_zero_pivot_is_not_the_last():
    assert_wrong(jax.grad(lambda t: jnp.linalg.det(moved(t, np.diag([0, 1, 2, 3])))), true=6)  # 6 t


def test_det_curvature_below_rank_n_minus_one():
    def det(t):  # t^2
        return jnp.linalg.det(moved(t, moved(t, np.diag([1, 1, 0, 0]), (2, 2)), (3, 3)))

    assert_wrong(jax.grad(jax.grad(det)), true=2)


def test_lstsq_at_repeated_singular_values():
    assert_wrong(jax.grad(lambda t: jnp.linalg.lstsq(moved(t, np.eye(2)), jnp.ones(2))[0][0]), true=-1)  # 1 / (1 + t)


def test_lstsq_residuals_of_an_exact_fit():
    def residual(t):  # t^2
        return jnp.linalg.lstsq(jnp.array([[1.0], [0.0]]), moved(t, [1, 0], 1))[1][0]

    assert_wrong(jax.grad(residual), true=0)


def test_polar_decomposition_at_the_identity():
    def stretch(t):  # 1 + t
        return jax.scipy.linalg.polar(moved(t, np.eye(2)), method="svd")[1][0, 0]

    assert_wrong(jax.grad(stretch), true=1)


def test_nuclear_norm_curvature_at_the_identity():
    norm = jax.grad(lambda t: jnp.linalg.matrix_norm(moved(t, np.eye(2), (0, 1)), ord="nuc"))  # hypot(2, t)
    assert_wrong(jax.grad(norm), true=0.5)


def test_operator_norm_curvature_at_rank_one():
    norm = jax.grad(lambda t: jnp.linalg.matrix_norm(moved(t, np.diag([1, 0, 0]), (1, 0)), ord=2))  # hypot(1, t)
    assert_wrong(jax.grad(norm), true=1)


def test_lu_with_a_last_pivot_of_zero():
    def pivot(t):  # 1 - 2 / (2 + t)
        return jax.scipy.linalg.lu_factor(moved(t, [[2, 2], [1, 1]]))[0][1, 1]

    assert_wrong(jax.grad(pivot), true=0.5)
