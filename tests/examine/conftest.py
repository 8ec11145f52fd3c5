import numpy as np
import pytest


@pytest.fixture
def outcomes():
    """The statuses of one check in a report, as a set; of one mode if that is given."""

    def outcomes(report, check, mode=None):
        return {str(r.status) for r in report.results if r.check == check and mode in (None, r.mode)}

    return outcomes


@pytest.fixture
def reasons():
    """All that one check of a report says, notes included."""

    def reasons(report, check):
        return "\n".join(text for r in report.results if r.check == check for text in (r.reason, *r.notes))

    return reasons


@pytest.fixture
def x():
    return np.array([0.3, -1.2, 0.7, 2.1])
