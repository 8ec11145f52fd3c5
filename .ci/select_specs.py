"""Prints the `-k` expression for the specs that CI checks on one engine: `python .ci/select_specs.py jax`.

The selection is a sample of the families, which rotates with the commit, and the specs that changed. Both parts have a
fixed size, so the time of a run does not grow with the size of a change.
"""

from __future__ import annotations

import hashlib
import os
import re
import subprocess
import sys
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Quota:
    per_family: int
    changed: int
    families: int | None = None  # Only so many of them are sampled.


@dataclass(frozen=True)
class Spec:
    """A family is a file of specs."""

    name: str
    file: str
    line: int


# On two cores a spec takes about 0.3 s on NumPy, 1 s on torch and 2 s on JAX, so each of these takes about a minute.
QUOTAS = {
    "numpy": Quota(per_family=2, changed=100),
    "torch": Quota(per_family=1, changed=20),
    "jax": Quota(per_family=1, changed=6, families=20),
}

_LISTED = re.compile(r"^(\S+) .* (specs/\S+\.py):(\d+)$", re.MULTILINE)
_FILE_OR_HUNK = re.compile(r"^diff --git \S+ b/(\S+)$|^@@ \S+ \+(\d+)(?:,(\d+))? @@", re.MULTILINE)


def select(specs: Sequence[Spec], changes: Mapping[str, Collection[int]], commit: str, quota: Quota) -> list[Spec]:
    """`changes` holds the changed lines of each changed file."""
    shuffled = sorted(specs, key=lambda spec: hashlib.sha256(f"{commit} {spec.name}".encode()).digest())
    families = {spec.file: [other for other in shuffled if other.file == spec.file] for spec in specs}
    sampled = list(dict.fromkeys(spec.file for spec in shuffled))[: quota.families]
    sample = [spec for file, family in families.items() if file in sampled for spec in family[: quota.per_family]]

    # If too many changed, a spec whose own lines changed comes before one that only shares a file or a helper.
    edited = [spec for spec in shuffled if _is_edited(spec, families[spec.file], changes.get(spec.file, ()))]
    affected = {file for file in families if _inputs(file) & changes.keys()}
    changed = dict.fromkeys([*edited, *(spec for spec in shuffled if spec.file in affected)])
    return [*sample, *[spec for spec in changed if spec not in sample][: quota.changed]]


def _is_edited(spec: Spec, family: Sequence[Spec], lines: Collection[int]) -> bool:
    """A spec's rules follow it, so its lines reach to the next spec of the file."""
    end = min((other.line for other in family if other.line > spec.line), default=sys.maxsize)
    return any(spec.line <= line < end for line in lines)


def _inputs(file: str) -> set[str]:
    """The file, its known failures, and the files of specs/ that it imports, directly or through others."""
    found, waiting = {f"specs/known/{Path(file).stem}.toml"}, [file]
    while waiting:
        if (path := waiting.pop()) not in found and Path(path).is_file():
            found.add(path)
            imported = re.findall(r"^from \.(\w+) import", Path(path).read_text("utf-8"), re.MULTILINE)
            waiting += (f"specs/{name}.py" for name in imported)
    return found


def changed_lines() -> dict[str, set[int]]:
    """What differs in specs/ from the commit CI_BASE, or else from the parent. A shallow clone may have neither."""
    for base in filter(None, (os.environ.get("CI_BASE"), "HEAD^")):
        diff = _git("diff", "--unified=0", "--no-color", "--no-ext-diff", "--dst-prefix=b/", base, "--", "specs")
        if diff is not None:
            break
    else:
        print("There is no earlier commit to compare with, so only the sample is checked.", file=sys.stderr)
        return {}
    changes: dict[str, set[int]] = {}
    lines: set[int] = set()
    for file, start, length in _FILE_OR_HUNK.findall(diff):
        if file:
            lines = changes.setdefault(file, set())
        else:  # A hunk that only deletes has the length 0, and counts for the line before it.
            lines.update(range(int(start), int(start) + max(int(length or 1), 1)))
    return changes


def listed_specs(backend: str) -> list[Spec]:
    command = [sys.executable, "-m", "ruletest", "list", "specs", "--backend", backend]
    listing = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout
    return [Spec(name, file, int(line)) for name, file, line in _LISTED.findall(listing)]


def _git(*words: str) -> str | None:
    done = subprocess.run(["git", *words], capture_output=True, encoding="utf-8", errors="replace")
    return None if done.returncode else done.stdout


def main(backend: str) -> None:
    specs = listed_specs(backend)
    chosen = select(specs, changed_lines(), _git("rev-parse", "HEAD") or "", QUOTAS[backend])
    if not chosen:
        sys.exit(f"`ruletest list` shows no specs on {backend}.")
    print(f"Checking {len(chosen)} of {len(specs)} specs on {backend}.", file=sys.stderr)
    print(" or ".join(f":{spec.name}:" for spec in chosen))


if __name__ == "__main__":
    main(*sys.argv[1:])
