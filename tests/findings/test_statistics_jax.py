"""Faults in the statistics and normalisations of JAX 0.10, each against a closed form and without ruletest."""

from ._jax import assert_wrong, jax, release, reverse
from ._proofs import proves

jnp = jax.numpy
pytestmark = release


@proves("corrcoef")
def test_corrcoef_curvature_at_a_correlation_of_one():
    def correlation(t):  # (1 + 3 t^2)^(-1/2)
        x = jnp.array([1.0, 0.0, -1.0])
        return jnp.corrcoef(x, x + t * jnp.array([1.0, -2.0, 1.0]))[0, 1]

    assert_wrong(reverse(reverse(correlation)), 0, true=-3)


@proves("standardize")
def test_standardize_third_derivative_at_a_variance_of_zero():
    def first(t):  # t / sqrt(t^2 + 1)
        return jax.nn.standardize(jnp.array([t, -t]), epsilon=1.0)[0]

    assert_wrong(reverse(reverse(reverse(first))), 0, true=-3)
