"""Faults in the mutable references of JAX 0.10, each against a closed form and without ruletest."""

from ._jax import assert_wrong, jax, release
from ._proofs import proves

jnp = jax.numpy
pytestmark = release


@proves("fill", "scale_in_place")
def test_a_reference_under_vmap_along_the_last_axis():
    def scaled(column, factor):
        reference = jax.new_ref(column)
        reference[...] *= factor
        return reference[...]

    def first_lane(t):  # t times a column of ones
        return jax.vmap(scaled, in_axes=-1)(jnp.ones((2, 2)), jnp.array([t, 5.0]))[0, 1]

    assert_wrong(first_lane, 2, true=2)
