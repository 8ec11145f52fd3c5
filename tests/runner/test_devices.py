"""`--device`, with a second CPU device of JAX's and a simulated GPU fault standing in for real ones."""

import pytest

pytestmark = pytest.mark.slow

TWO_DEVICES = {"XLA_FLAGS": "--xla_force_host_platform_device_count=2"}
STICKY = """
BROKEN = []

def launch(breaks=False):
    BROKEN.extend([True] * breaks)
    if BROKEN:
        raise RuntimeError("CUDA error: device-side assert triggered")
"""
ON_SECOND = """
import jax, jax.numpy as jnp

def square(a):
    if not isinstance(a, jax.core.Tracer):
        assert [device.id for device in a.devices()] == [1]
    return a * jax.lax.stop_gradient(a)

@spec(a=array("n"), native={"jax": square})
def placed(xp, a):
    return a * a
"""


def test_specs_run_on_the_chosen_device_and_the_replay_names_it(project):
    project.specs("specs/a.py", ON_SECOND)
    project.run("ruletest run -n 0 --backend jax --device cpu:1", 1, env=TWO_DEVICES)
    report = project.report()
    statuses = {(r["check"], r["status"]) for r in report["results"]}
    assert {("primal", "pass"), ("reverse", "fail")} <= statuses
    assert not any(r.get("raised") for r in report["results"])
    assert all("--device cpu:1" in r["replay"] for r in report["results"] if r["status"] == "fail")
    assert report["environment"]["device"] == "cpu:1"


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ("--backend torch --device cuda:63", "cannot use the device 'cuda:63'"),
        ("--backend jax --device cpu:9", "no device 'cpu:9'"),
        ("--backend numpy --device cuda", "runs on the CPU alone"),
        ("--device 'the GPU'", "no name of a device"),
    ],
)
def test_an_absent_device_is_a_usage_error(project, options, words):
    project.specs("specs/a.py", project.rule("alpha"))
    output = project.run(f"ruletest run {options}", 2)
    assert words in output
    assert "Traceback" not in output


def test_a_broken_device_costs_one_item_and_names_the_call(project):
    rules = [
        project.rule(name, body=f"launch({name.startswith('breaks')})") for name in ("a", "breaks", "breaks2", "z")
    ]
    project.specs("specs/a.py", STICKY, *rules)
    project.run("ruletest run -k 'not native'", 1)
    assert project.statuses() == {"a": {"pass"}, "breaks": {"error"}, "breaks2": {"error"}, "z": {"pass"}}
    errors = [r for r in project.report()["results"] if r["status"] == "error"]
    assert len(errors) == 2
    assert all("The device broke during the VJP" in r["reason"] and "specs/a.py" in r["reason"] for r in errors)
    assert all(r["example"] for r in errors)
    assert not project.report()["partial"]
