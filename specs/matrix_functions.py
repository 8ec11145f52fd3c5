"""Functions of a matrix. None is differentiated through eigenvectors, so all hold where eigenvalues repeat."""

from ruletest import array, spec
from ruletest.domains import choice, full_rank, positive_definite
from ruletest.formulas import XP, Args, Array, adjoint, hermitian, real_if

from ._matrices import closed_gaps, identity
from .solvers import inv, solve_sylvester


@spec(
    a=array("... n n", complex=True),
    power=choice(3, 0, 1, 5, -2),
    native={"torch": "torch:linalg.matrix_power", "jax": "jax.numpy:linalg.matrix_power"},
)
def matrix_power(xp: XP, a: Array, power: int) -> Array:
    return xp.linalg.matrix_power(a, power)


matrix_power.kink(when=lambda a, power: power < 0 and closed_gaps(a)[..., -1:], reason="the matrix has no inverse")


def _power_tangent(xp: XP, a: Array, da: Array, power: int) -> Array:
    """The sum of A^i dA A^(p-1-i), by the product rule on A^k A."""
    if power < 0:
        inverse = inv(xp, a)
        return _power_tangent(xp, inverse, -(inverse @ da @ inverse), -power)
    tangent, raised = xp.zeros_like(da), identity(xp, a)
    for _ in range(power):
        tangent, raised = tangent @ a + raised @ da, raised @ a
    return tangent


# A function with real Taylor coefficients has as its adjoint the derivative at A*.
matrix_power.jvp(chunked=True)(lambda xp, x, dx: _power_tangent(xp, x.a, dx.a, x.power))
matrix_power.vjp(chunked=True)(lambda xp, x, dy: _power_tangent(xp, adjoint(xp, x.a), dy, x.power))


@spec(a=array("n n", complex=True), native={"torch": "torch:linalg.matrix_exp", "jax": "jax.scipy.linalg:expm"})
def matrix_exp(xp: XP, a: Array) -> Array:
    return xp.linalg.expm(a)


def _exp_tangent(xp: XP, a: Array, da: Array) -> Array:
    """The corner of exp [[A, dA], [0, A]]. dA is scaled down first, lest its size decide the number of squarings."""
    n = a.shape[-1]
    size = xp.stop_gradient(xp.sum(xp.abs(da), axis=(-2, -1), keepdims=True))
    size = xp.where(size > 0, size, 1)
    block = xp.concat([xp.concat([a, da / size], axis=-1), xp.concat([xp.zeros_like(a), a], axis=-1)], axis=-2)
    return size * matrix_exp(xp, block)[..., :n, n:]


matrix_exp.jvp(lambda xp, x, dx: _exp_tangent(xp, x.a, dx.a))
matrix_exp.vjp(lambda xp, x, dy: _exp_tangent(xp, adjoint(xp, x.a), dy))
matrix_exp.point("small", a=lambda a: a / 100)  # the engines choose an approximant by the norm


@spec(
    a=positive_definite("n n", complex=True),
    native={"torch": None, "jax": lambda jax, xp, a: real_if(xp, jax.scipy.linalg.sqrtm(a), a)},
)
def matrix_sqrt(xp: XP, a: Array) -> Array:
    w, v = xp.linalg.eigh(hermitian(xp, a))
    return (v * xp.sqrt(w)) @ adjoint(xp, v)


# Y Y = A gives Y dY + dY Y = dA.
matrix_sqrt.jvp(chunked=True)(lambda xp, y, dx: solve_sylvester(xp, y, y, hermitian(xp, dx.a)))
matrix_sqrt.vjp(chunked=True)(lambda xp, y, dy: solve_sylvester(xp, y, y, hermitian(xp, dy)))


@spec(
    a=full_rank("m n", complex=True),
    sizes="m >= n",
    native={"torch": None, "jax": lambda jax, a: jax.scipy.linalg.polar(a, method="svd")},
)
def polar_decomposition(xp: XP, a: Array) -> tuple[Array, Array]:
    """A = U P, with orthonormal columns in U, and P the square root of A* A."""
    u, s, vh = xp.linalg.svd(a, full_matrices=False)
    return u @ vh, (adjoint(xp, vh) * s[..., None, :]) @ vh


@polar_decomposition.jvp(chunked=True)
def _(xp: XP, x: Args, y: Array, dx: Args) -> Array:
    u, p = y
    dp = solve_sylvester(xp, p, p, 2 * hermitian(xp, adjoint(xp, x.a) @ dx.a))
    return (dx.a - u @ dp) @ inv(xp, p), dp


@polar_decomposition.vjp(chunked=True)
def _(xp: XP, x: Args, y: Array, dy: Array) -> Array:
    (u, p), (du, dp) = y, dy
    direct = du @ inv(xp, p)
    return direct + x.a @ solve_sylvester(xp, p, p, 2 * hermitian(xp, dp - adjoint(xp, u) @ direct))
