"""Someone who upgrades an engine runs the shipped suite before and after, and reads what changed.

    python examples/engine_upgrade.py torch [OPTIONS OF ruletest run]    # before the upgrade, and again after it

The first run keeps a baseline. Later ones exit 1 if a cell has got worse.
"""

import subprocess
import sys
from pathlib import Path

backend, *options = sys.argv[1:]
ruletest = [sys.executable, "-m", "ruletest"]
baseline = Path(f"{backend}-baseline")
out = Path(f"{backend}-latest") if (baseline / "report.json").exists() else baseline

# Known failures describe one release, so both runs ignore them.
run = subprocess.run([*ruletest, "run", "--suite", "--no-known", "--backend", backend, "--out", out, *options])
if run.returncode > 1:
    sys.exit(run.returncode)
if out != baseline:
    sys.exit(subprocess.run([*ruletest, "diff", baseline, out]).returncode)
