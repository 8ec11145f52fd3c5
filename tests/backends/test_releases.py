"""Which releases of the engines are accepted, and what an older one is told."""

import re
import sys
import tomllib
from pathlib import Path

import numpy as np
import pytest
from packaging.requirements import Requirement
from packaging.version import Version

import ruletest
from ruletest._backend import registry
from ruletest._graph import walk

CHECKOUT = Path(__file__).parents[2]
PROJECT = tomllib.loads((CHECKOUT / "pyproject.toml").read_text())["project"]


def versions(lines):
    return {r.name: Version(next(iter(r.specifier)).version) for r in map(Requirement, lines)}


def pinned(name):
    return versions(re.findall(r"^\w.*", (CHECKOUT / name).read_text(), re.MULTILINE))


def test_the_lowest_versions_that_are_tested_are_the_declared_bounds():
    extras = PROJECT["optional-dependencies"]
    engines, lowest = versions(extras["jax"] + extras["torch"]), pinned("constraints-lowest.txt")
    assert lowest.pop("jaxlib") == lowest["jax"]
    assert lowest == versions(PROJECT["dependencies"]) | engines
    assert engines == {name: Version(release) for name, release in registry.OLDEST.items()}
    assert all(pinned("constraints.txt")[name] == Version(release) for name, release in registry.CURRENT.items())


@pytest.fixture
def torch_of_release(monkeypatch):
    """Gives torch another version, in a process that has not yet loaded its backend."""
    torch = pytest.importorskip("torch")
    monkeypatch.setattr(registry, "_LOADED", {"numpy": registry.load("numpy")})
    monkeypatch.setattr(registry, "_OWNERS", {})
    monkeypatch.setattr(walk, "_ARRAYS", set())
    monkeypatch.setattr(walk, "_ROLES", dict(walk.roles.BUILT_IN))
    return lambda release: monkeypatch.setattr(torch, "__version__", release) or torch


@pytest.mark.parametrize("release", ["2.5.1", "2.5.0+cu121", "1.13.0a0+git1234"])
def test_an_engine_that_is_too_old_is_named(torch_of_release, release):
    torch = torch_of_release(release)
    with pytest.raises(ruletest.UsageError, match=rf"torch {re.escape(release)} is older .* torch 2\.6 or later"):
        ruletest.check(torch.sin, ([torch.ones(2, requires_grad=True)],))


@pytest.mark.parametrize("release", ["2.6.0a0+git1234", "2.6.0.dev20241101", "2.10.0+cpu", "3.0"])
def test_nightly_builds_and_later_releases_are_accepted(torch_of_release, release):
    torch_of_release(release)
    assert registry.load("torch").name == "torch"


def test_an_old_engine_does_not_hinder_a_check_on_another(torch_of_release):
    torch_of_release("2.1.0")
    holder = type("Holder", (), {})()
    holder.x = np.array([0.3, 1.2])
    ruletest.check(lambda p: np.sin(p.x), (holder,), vjp=lambda p, w: {"x": np.cos(p.x) * w}, level="quick")


def test_the_release_is_read_without_importing_the_engine(monkeypatch, tmp_path):
    (tmp_path / "jax.py").write_text("raise AssertionError")
    (tmp_path / "jax-0.4.30.dist-info").mkdir()
    (tmp_path / "jax-0.4.30.dist-info/METADATA").write_text("Name: jax\nVersion: 0.4.30\n")
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "jax", raising=False)
    with pytest.raises(ruletest.UsageError, match=r"jax 0\.4\.30 is older"):
        registry.require("jax")
