"""A mistake in a spec gives one message, with the file, the line and a remedy."""

import pytest

from ruletest import SpecError
from ruletest._spec.loading import load

SQUARE = "@spec(x=array('n'))\ndef f(xp, x): return x * x\n"
PAIR = "@spec(a=array(), b=array())\ndef f(xp, a, b): return a * b\n"


def spec_with(options, parameters="x", body="x"):
    return f"@spec({options})  # here\ndef f(xp, {parameters}): return {body}\n"


# The line that is to blame ends in "# here".
MISTAKES = {
    "no argument 'xs'.*Did you mean 'x'": spec_with("xs=array()"),
    "no argument 'natives'.*Did you mean 'native'": spec_with("x=array(), natives={}"),
    "'y' of f has no domain": spec_with("x=array()", "x, y"),
    "name of an option": spec_with("x=array(), sizes=choice(1)", "x, sizes"),
    "by the arguments' names": "@spec  # here\ndef f(xp, x): return x\n",
    "Call it": spec_with("x=array"),
    "no differentiable argument": spec_with("x=choice(1.0, 2.0)"),
    "a shape is a string": spec_with("x=array((2, 3))"),
    "cannot read 'n-'": spec_with("x=array('m n-')"),
    "two sets of batch axes": spec_with("x=array('... n ...')"),
    "cannot read the interval": spec_with("x=array('n', '0 to 1')"),
    "has no inside": spec_with("x=array('n', '(1, 0)')"),
    "inconsistent dimensions.*square": spec_with("x=symmetric('m n')"),
    "dimensions are inconsistent": spec_with("x=array('m n'), sizes='m > n > m'"),
    "mentions 'k'": spec_with("x=array('m n'), sizes='m > k'"),
    "names 'z'": spec_with("x=array(), axis=axis('z')", "x, axis"),
    "asks for 'm'": spec_with("x=array('n'), k=options(lambda m: [m])", "x, k"),
    "cannot draw.*ZeroDivisionError": spec_with("x=array('n'), k=derived(lambda n: n / 0)", "x, k")
    + "f.vjp(lambda dy: dy)",
    "depend on each other": spec_with("x=same('y'), y=same('x')", "x, y") + "f.vjp(lambda dy: dy)",
    "Did you mean 'float32'": spec_with("x=array(), dtypes=['float23']"),
    "Did you mean 'chunks'": spec_with("x=array(), require=['chunk']"),
    "cannot read the torch binding": spec_with("x=array(), native={'torch': 'torch.sin'}"),
    "not a backend.*Did you mean 'torch'": spec_with("x=array(), native={'pytorch': 'torch:sin'}"),
    "does not exist.*Did you mean 'sinh'": spec_with("x=array(), native={'numpy': 'numpy:sinhh'}"),
    "cannot be imported": spec_with("x=array(), native={'numpy': 'no_such_module:f'}"),
    "binding asks for 'z'": spec_with("x=array(), native={'torch': lambda torch, z: z}"),
    "nothing to check": spec_with("x=array(), native=False"),
    "duplicate name.*on line 2": SQUARE + spec_with("x=array()"),
    "syntax error": SQUARE + "def g(:  # here\n",
    "raised NameError": SQUARE + "undefined  # here\n",
    "raised SystemExit": "raise SystemExit(0)  # here\n",
    "asks for 'grad'.*dy": SQUARE + "f.vjp(lambda x, grad: grad)  # here\n",
    "asks for 'dy'.*dx": SQUARE + "f.jvp(lambda x, dy: dy)  # here\n",
    "cannot be given": SQUARE + "f.jvp(lambda *args: 0)  # here\n",
    "nothing is saved": SQUARE + "f.jvp(lambda saved: 0)  # here\n",
    "already has a vjp, on line 4": SQUARE + "f.vjp(lambda dy: dy)\nf.vjp(lambda dy: dy)  # here\n",
    "in b is missing": PAIR + "f.partials(a=lambda b: b)  # here\n",
    "needs one differentiable argument": PAIR + "f.derivative(lambda b: b)  # here\n",
    "no special point 'zeros'": SQUARE + "f.kink('zeros', reason='a cone')  # here\n",
    "reason is missing": SQUARE + "f.decline('zero', reason='')  # here\n",
    "names 'z', which is not an argument": SQUARE + "f.example('big', z=1)  # here\n",
    r"the cotangent of x .* has shape \(\), not \(3,\)": SQUARE + "f.vjp(lambda xp, dy: xp.sum(dy))  # here\n",
    r"the tangent of out .* has shape \(2,\)": SQUARE + "f.jvp(lambda dx: dx.x[1:])  # here\n",
    "cotangent of a.*unbroadcast": PAIR + "f.vjp(lambda x, dy: {'a': dy * x.b, 'b': dy * x.a})  # here\n",
    "names 'c', which is not an argument": PAIR + "f.vjp(lambda dy: {'c': dy})  # here\n",
    "returns a tuple.*by name": PAIR + "f.vjp(lambda dy: (dy, dy))  # here\n",
    "returns nothing": SQUARE + "f.vjp(lambda dy: None)  # here\n",
    "reads x.xs.*Did you mean 'x'": SQUARE + "f.vjp(lambda x, dy: x.xs * dy)  # here\n",
    "tangent of out .* is complex": SQUARE + "f.jvp(lambda dx: 1j * dx.x)  # here\n",
    r"inconsistent dimensions.*a \(3, 4\), b \(2, 4\)": (
        "@spec(a=array('m k'), b=array('n k'))\ndef f(xp, a, b): return a @ b  # here\nf.jvp(lambda y: y)\n"
    ),
}


@pytest.mark.parametrize("message", MISTAKES)
def test_a_mistake_names_its_line_and_a_remedy(write, run, message):
    path = write(MISTAKES[message])
    (line,) = [n for n, text in enumerate(path.read_text().splitlines(), start=1) if text.endswith("# here")]
    with pytest.raises(SpecError, match=f"(?s){message}") as caught:
        for spec in load(path):
            spec.validate()
            run(spec, subject="rule" if spec._definition.formulas else "native")
    assert (caught.value.file, caught.value.line) == (str(path), line)
    assert caught.value.remedy
