"""A labelled rule is a function that returns `(fn, args)`, under one of these decorators."""

from importlib import import_module
from pathlib import Path

import pytest


def right(build):
    build.label = "right"
    return build


def wrong(build):
    build.label = "wrong"
    return build


def labelled(engine, label):
    """The rules with that label in every `<engine>_*.py` of this folder, as parameters of a test."""
    paths = sorted(Path(__file__).parent.glob(f"{engine}_*.py"))
    members = [member for path in paths for member in vars(import_module(f".{path.stem}", __package__)).values()]
    builds = [member for member in members if getattr(member, "label", None) == label]
    assert builds, f"no {engine} rule is labelled {label}"
    return [pytest.param(build, id=build.__name__) for build in builds]
