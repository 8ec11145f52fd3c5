"""A library maintainer states each rule once, and binds it to the implementations that must agree with it."""

from ruletest import array, inplace, spec


@spec(x=array(), native={"torch": "torch.nn.functional:silu", "jax": "jax.nn:silu"})
def swish(xp, x):
    return x * xp.special.expit(x)


swish.derivative(lambda xp, x, y: y + xp.special.expit(x) * (1 - y))


@spec(a=array("n n"), x=array("n"))
def quadratic(xp, a, x):
    return x @ a @ x


quadratic.jvp(lambda x, dx: x.x @ dx.a @ x.x + dx.x @ (x.a + x.a.T) @ x.x)
quadratic.vjp(lambda x, dy: {"a": dy * x.x[:, None] * x.x, "x": dy * (x.a + x.a.T) @ x.x})

swish_into = inplace.derive(swish, into="out")
