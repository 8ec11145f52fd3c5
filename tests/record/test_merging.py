from dataclasses import replace

import pytest

from ruletest import Result, Status, UsageError
from ruletest._results.record import Record, merge


def shard(index, total=2, status=Status.PASS, **environment):
    settings = {"seed": 0, "level": "quick", "versions": {"jax": "0.10"}, "shard": f"{index}/{total}"}
    return Record(settings | environment, (Result(f"f{index}", "jax", "rule", "primal", status),))


def test_a_full_set_of_shards_is_complete_in_any_order():
    merged = merge([shard(2), shard(1)])
    assert merged == merge([shard(1), shard(2)])
    assert [result.spec for result in merged.results] == ["f1", "f2"]
    assert (merged.partial, merged.notices, merged.environment["seed"]) == (False, (), 0)


def test_a_partial_shard_makes_the_merge_partial():
    merged = merge([replace(shard(1), partial=True, notices=("Interrupted.",)), shard(2)])
    assert (merged.partial, merged.notices) == (True, ("Interrupted.", "One of the merged runs stopped early."))


def test_missing_shards_are_named():
    merged = merge([shard(1, 4), shard(3, 4)])
    assert merged.partial
    assert merged.notices == ("Shards missing from the merge: 2/4, 4/4.",)


def test_merges_can_be_merged():
    merged = merge([merge([shard(1, 3), shard(2, 3)]), shard(3, 3)])
    assert merged == merge([shard(1, 3), shard(2, 3), shard(3, 3)])


def test_an_interrupted_shard_stays_partial_through_two_merges():
    assert merge([merge([replace(shard(1), partial=True)]), shard(2)]).partial


def test_a_shard_given_twice_counts_once_and_replaces_no_other():
    merged = merge([shard(1), shard(1)])
    assert merged.results == shard(1).results
    assert merged.partial
    assert "counted once" in merged.notices[0]


def test_repeats_within_one_report_are_kept():
    twice = replace(shard(1, 1), results=shard(1).results * 2)
    assert len(merge([twice, twice]).results) == 2


def test_a_rerun_that_passes_does_not_hide_the_failure():
    merged = merge([shard(1, 1, Status.FAIL), shard(1, 1)])
    assert [result.status for result in merged.results] == ["fail", "pass"]


@pytest.mark.parametrize(
    ("other", "told"),
    [
        ({"seed": 1}, "seed: 0, 1"),
        ({"level": "deep"}, "level: quick, deep"),
        ({"versions": {"jax": "0.11"}}, "jax version: 0.10, 0.11"),
    ],
)
def test_conflicting_settings_are_told(other, told):
    assert merge([shard(1), shard(2, **other)]).notices == (f"The merged reports have a conflicting {told}.",)


def test_different_engines_are_no_conflict():
    merged = merge([shard(1), shard(2, versions={"torch": "2.13"})])
    assert merged.notices == ()
    assert merged.environment["versions"] == {"jax": "0.10", "torch": "2.13"}


def test_nothing_to_merge_is_refused():
    with pytest.raises(UsageError, match="no reports"):
        merge([])


def test_shards_of_different_selections_do_not_complete_each_other():
    merged = merge([shard(1, selection="aa"), shard(2, selection="bb")])
    assert merged.partial
    assert "2/2 of selection aa, 1/2 of selection bb" in merged.notices[0]


def test_each_selection_of_a_matrix_can_be_completed_by_a_later_merge():
    first = merge([shard(1, selection="aa"), shard(2, selection="bb")])
    assert merge([first, shard(2, selection="aa")]).partial
    assert not merge([first, shard(2, selection="aa"), shard(1, selection="bb")]).partial


def test_a_merge_keeps_what_only_one_report_calls_unverified_and_notes_mixed_strictness():
    plain = Result("f", "numpy", "rule", "reverse", Status.INCONCLUSIVE)
    marked = Result("f", "numpy", "rule", "reverse", Status.INCONCLUSIVE, unverified=("x",))
    merged = merge([Record({}, (plain,)), Record({"strict": True}, (marked,))])
    assert marked in merged.results
    assert merged.notices == ("The merged reports have a conflicting strict setting: off, on.",)
