"""What the proofs share. None of them uses ruletest."""

import pytest

# Names the specs whose known failures a test proves.
proves = pytest.mark.proves


def differs(engine, got, true, rel=1e-3):
    """NaN differs from everything."""
    print(f"{engine} gives {got}, the true value is {float(true)}")
    return got != pytest.approx(float(true), rel=rel, abs=0 if true else 1e-3)
