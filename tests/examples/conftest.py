import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"


@pytest.fixture(scope="session")
def install(tmp_path_factory):
    """Installs an example's package into a folder of its own, and gives a function that runs Python with it."""

    def install(name):
        root = tmp_path_factory.mktemp(name)
        source = shutil.copytree(EXAMPLES / name, root / "source")  # Building leaves files beside the source.
        options = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation", "--target", root / "site"]
        subprocess.run([sys.executable, "-m", "pip", "install", *options, source], check=True, timeout=120)
        environment = os.environ | {"PYTHONPATH": str(root / "site")}

        def run(*args, cwd):
            command = [sys.executable, *args]
            return subprocess.run(command, cwd=cwd, env=environment, capture_output=True, text=True, timeout=120)

        return run

    return install
