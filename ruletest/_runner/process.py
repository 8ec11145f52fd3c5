"""The environment of the processes that the command line owns. The plugin never sets any of this."""

from __future__ import annotations

from collections.abc import MutableMapping
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

from platformdirs import user_cache_path

CACHE_VARIABLE = "RULETEST_CACHE_DIR"
# The arrays are small and the workers already fill the cores: more threads only wait for each other.
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS", "VECLIB_MAXIMUM_THREADS")
# An engine keeps so many objects that garbage collection at the default rate takes up to a tenth of a run.
GC_THRESHOLDS = (50_000, 20, 20)
# Compiling is nearly all of JAX's cost here, and these cut it to a third.
XLA_FLAGS = ("--xla_backend_optimization_level=0",)
XLA_FLAGS_BY_RELEASE = {
    "0.10": ("--xla_cpu_use_fusion_emitters=false", "--xla_cpu_parallel_codegen_split_count=1"),
    "0.12": ("--xla_cpu_parallel_codegen_split_count=1",),
}  # XLA aborts on an unknown flag.


def cache_folder(environ: MutableMapping[str, str]) -> Path | None:
    """Where compiled code is kept between runs; `None` if the variable is set and empty."""
    if CACHE_VARIABLE in environ:
        return Path(environ[CACHE_VARIABLE]).expanduser().absolute() if environ[CACHE_VARIABLE] else None
    return user_cache_path("ruletest", appauthor=False)


def tune(environ: MutableMapping[str, str]) -> None:
    """Set what makes the engines quick on small arrays, keeping the user's choices. Call before importing one."""
    for name in THREAD_VARIABLES:
        environ.setdefault(name, "1")
    try:
        release = ".".join(version("jaxlib").split(".")[:2])
    except PackageNotFoundError:
        return
    given = environ.get("XLA_FLAGS", "")
    flags = [
        flag for flag in (*XLA_FLAGS, *XLA_FLAGS_BY_RELEASE.get(release, ())) if flag.partition("=")[0] not in given
    ]
    environ["XLA_FLAGS"] = " ".join([*flags, given]).strip()
    # By default the first worker would take most of a GPU's memory.
    environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    if (folder := cache_folder(environ)) and _usable(folder):
        environ.setdefault("JAX_COMPILATION_CACHE_DIR", str(folder / "jax"))
        # By default JAX keeps only what was slow to compile, which here is nothing.
        environ.setdefault("JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS", "0")
        environ.setdefault("JAX_PERSISTENT_CACHE_MIN_ENTRY_SIZE_BYTES", "-1")


def _usable(folder: Path) -> bool:
    try:
        (folder / "jax").mkdir(parents=True, exist_ok=True)
        (folder / "jax" / ".gitignore").write_text("*\n")  # The folder may lie in a repository.
    except OSError:
        return False
    return True
