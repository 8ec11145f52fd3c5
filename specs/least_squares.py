"""The pseudo-inverse and least squares. They jump where the rank changes, so the matrices have full rank."""

from ruletest import array, spec
from ruletest.domains import full_rank
from ruletest.formulas import XP, Args, Array, adjoint


@spec(a=full_rank("... m n", complex=True), native={"torch": "torch:linalg.pinv", "jax": "jax.numpy:linalg.pinv"})
def pinv(xp: XP, a: Array) -> Array:
    return xp.linalg.pinv(a)


def _pinv_tangent(xp: XP, a: Array, p: Array, da: Array) -> Array:
    """-P dA P + P P* dA* (I - A P) + (I - P A) dA* P* P. At full rank, one projector or both are zero."""
    rows, columns = a.shape[-2:]
    tangent = -(p @ da @ p)
    if rows > columns:
        term = p @ adjoint(xp, da @ p)
        return tangent + term - term @ a @ p
    if rows < columns:
        term = adjoint(xp, p @ da) @ p
        return tangent + term - p @ a @ term
    return tangent


def _pinv_cotangent(xp: XP, a: Array, p: Array, dp: Array) -> Array:
    """The adjoint is the same map at A*, whose pseudo-inverse is P*."""
    return _pinv_tangent(xp, adjoint(xp, a), adjoint(xp, p), dp)


pinv.jvp(chunked=True)(lambda xp, x, y, dx: _pinv_tangent(xp, x.a, y, dx.a))
pinv.vjp(chunked=True)(lambda xp, x, y, dy: _pinv_cotangent(xp, x.a, y, dy))


@spec(
    a=full_rank("m n", complex=True),
    b=array("m k", complex=True),
    native={
        "torch": lambda torch, a, b: torch.linalg.lstsq(a, b, driver="gels").solution,
        "jax": lambda jax, a, b: jax.numpy.linalg.lstsq(a, b)[0],
    },
)
def lstsq(xp: XP, a: Array, b: Array) -> Array:
    """The shortest Y that minimises |A Y - B|."""
    return xp.linalg.lstsq(a, b)


@lstsq.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    p = pinv(xp, x.a)
    return xp.matmul(_pinv_tangent(xp, x.a, p, dx.a), x.b) + xp.matmul(p, dx.b)


@lstsq.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    a = xp.astype(x.a, dy.dtype)  # With a complex b, the pseudo-inverse of a real A gets a complex cotangent.
    p = pinv(xp, a)
    return {"a": _pinv_cotangent(xp, a, p, xp.matmul(dy, adjoint(xp, x.b))), "b": adjoint(xp, p) @ dy}


def _fit(xp: XP, a: Array, b: Array) -> tuple[Array, Array]:
    solution = xp.matmul(pinv(xp, a), b)
    return solution, b - a @ solution


@spec(
    a=full_rank("m n", complex=True),
    b=array("m k", complex=True),
    sizes="m > n",
    native={
        "torch": lambda torch, a, b: torch.linalg.lstsq(a, b, driver="gels").residuals,
        "jax": lambda jax, a, b: jax.numpy.linalg.lstsq(a, b)[1],
    },
)
def lstsq_residuals(xp: XP, a: Array, b: Array) -> Array:
    """The least |A y - b|^2 for each column b."""
    misfit = b - a @ xp.linalg.lstsq(a, b)
    return xp.sum(xp.real(xp.conj(misfit) * misfit), axis=-2)


# At a minimum, the solution's own motion changes nothing.
@lstsq_residuals.jvp(chunked=True)
def _(xp: XP, x: Args, dx: Args) -> Array:
    solution, misfit = _fit(xp, x.a, x.b)
    return 2 * xp.sum(xp.real(xp.conj(misfit) * (dx.b - dx.a @ solution)), axis=-2)


@lstsq_residuals.vjp(chunked=True)
def _(xp: XP, x: Args, dy: Array) -> Array:
    solution, misfit = _fit(xp, x.a, x.b)
    db = 2 * misfit * dy[..., None, :]
    return {"a": -(db @ adjoint(xp, solution)), "b": db}
