import dataclasses
from typing import NamedTuple

import numpy as np
import pytest

from ruletest import UsageError, tangents


@dataclasses.dataclass
class Node:
    value: object
    next: object = None


class Record(NamedTuple):
    a: object
    b: object


def vector(*values):
    return np.array(values, float)


def test_a_tangent_mirrors_sharing_and_cycles(backend, on_engine):
    w = vector(1, 2)
    node = Node({"a": w, "b": w, "count": np.arange(2), "name": "n"})
    node.next = node
    tangent = tangents.random(on_engine(node))
    assert tangent.next is tangent
    assert (tangent.value["a"] is tangent.value["b"]) == backend.mutable
    assert (tangent.value["count"], tangent.value["name"]) == (None, "n")
    ones = on_engine(node)
    assert tangents.inner(ones, ones) == (5 if backend.mutable else 10)


def test_overlapping_views_have_one_tangent(backend, on_engine):
    base = vector(1, 2, 3)
    x = on_engine([base[:2], base[1:]])
    if not backend.mutable:
        assert tangents.inner(x, x) == 1 + 4 + 4 + 9
        return
    assert tangents.inner(x, x) == 1 + 4 + 9
    assert tangents.show(tangents.perturb(x, x, 2.0)) == "[[3.0, 6.0], [6.0, 9.0]]"
    for made in (tangents.copy(x), tangents.zero(x), tangents.random(x), tangents.scale(x, 2)):
        made[0][1] = 7
        assert made[1][0] == 7
    assert x[1][0] == 2
    assert tangents.show(tangents.accumulate(tangents.copy(x), x)) == "[[2.0, 4.0], [4.0, 6.0]]"
    apart = on_engine([vector(1, 1), vector(1, 1)])
    assert tangents.show(tangents.accumulate(tangents.zero(x), apart)) == "[[1.0, 2.0], [2.0, 1.0]]"
    with pytest.raises(UsageError, match=r"x\[0\] and x\[1\] overlap in memory, but their tangents do not"):
        tangents.perturb(x, apart)


def test_views_that_transpose_reverse_or_take_the_real_part():
    z = np.array([[1 + 2j, 3], [4j, 5]])
    x = {"z": z, "t": z.T, "r": z[::-1], "imag": z.imag}
    assert tangents.inner(x, x) == 1 + 4 + 9 + 16 + 25
    t = tangents.random(x)
    assert np.array_equal(t["t"], t["z"].T)
    assert np.array_equal(t["r"], t["z"][::-1])
    assert np.array_equal(t["imag"], t["z"].imag)
    assert tangents.compare(tangents.perturb(x, x), tangents.scale(x, 2)) is None


def test_interleaved_views_do_not_overlap():
    matrix = np.ones((2, 2))
    assert tangents.compare([matrix[:, 0], matrix[:, 1]], [np.ones(2), np.ones(2)]) is None
    assert "do not overlap in the same way" in tangents.compare([matrix[:, 0], matrix[0]], [np.ones(2), np.ones(2)])


def test_in_place_operations_reach_the_callers_containers(backend, on_engine):
    total = on_engine({"w": vector(1, 2), "pair": (vector(3, 4), 0.5)})
    before = total["w"]
    assert tangents.accumulate(total, total) is total
    assert tangents.show(total) == "{'w': [2.0, 4.0], 'pair': ([6.0, 8.0], 1.0)}"
    assert (total["w"] is before) == backend.mutable
    assert tangents.set_to_zero(total) is total
    assert tangents.show(total) == "{'w': [0.0, 0.0], 'pair': ([0.0, 0.0], 0.0)}"


def test_read_only_and_broadcast_arrays_are_replaced_rather_than_written():
    total = [np.broadcast_to(1.0, (2,))]
    assert tangents.accumulate(total, [vector(1, 2)])[0].tolist() == [2, 3]


def test_an_absent_field_is_a_zero():
    x = Record(vector(1), vector(2))
    assert tangents.show(tangents.perturb(x, {"b": vector(1)})) == "Record(a=[1.0], b=[3.0])"
    assert tangents.compare(tangents.perturb(x, None), x) is None
    assert tangents.inner(x, {"b": vector(3)}) == tangents.inner({"b": vector(3)}, x) == 6
    assert tangents.show(tangents.accumulate(Record(None, vector(1)), x)) == "Record(a=[1.0], b=[3.0])"
    total = tangents.accumulate({"b": vector(1)}, x)
    assert tangents.compare(total, {"a": vector(1), "b": vector(3)}) is None
    assert total["a"] is not x.a
    assert tangents.compare({"a": vector(0), "b": None}, {}) is None
    assert tangents.compare({"a": vector(1)}, {}) == "x['a'] is only in the first value"


def test_an_adopted_field_points_back_into_the_total():
    ring = Node(1.0, Node(2.0))
    ring.next.next = ring
    total = tangents.accumulate(Node(1.0), ring)
    assert (total.value, total.next.value) == (2.0, 2.0)
    assert total.next.next is total


@pytest.mark.parametrize(
    ("tangent", "message"),
    [
        ({"weigth": vector(1)}, r"x\['weigth'\], but x has no such field. Did you mean 'weight'"),
        ({"weight": vector(1, 2)}, r"x\['weight'\] has shape \(1,\), but its tangent has shape \(2,\)"),
        ({"weight": [vector(1)]}, r"x\['weight'\] is an array, but its tangent is a list"),
        ({"weight": np.array([1j])}, r"x\['weight'\] is real"),
        ({"name": vector(1)}, r"x\['name'\], which is a str"),
        ({"index": vector(1)}, r"x\['index'\] is of dtype int64"),
        ({"pair": [None]}, r"x\['pair'\] has 2 items"),
        ({"weight": vector(1), "tied": vector(1)}, r"x\['weight'\] and x\['tied'\] are one array, .* split in two"),
        (vector(1), "x is a dict, but its tangent is an array"),
    ],
)
def test_a_tangent_that_does_not_fit_is_refused_by_path(tangent, message):
    w = vector(1)
    with pytest.raises(UsageError, match=message):
        tangents.perturb({"weight": w, "tied": w, "name": "n", "index": np.arange(1), "pair": (1.0, 2.0)}, tangent)


def test_a_refused_sum_leaves_the_total_alone():
    total = Node(vector(1))
    with pytest.raises(UsageError, match="x has no field 'other'"):
        tangents.accumulate(total, {"value": vector(1), "other": vector(1)})
    assert total.value == 1


def test_compare_reports_the_first_difference():
    assert tangents.compare([vector(1, 2)], [vector(1, 3)]) == "x[0][1] is 2.0 in one and 3.0 in the other"
    assert tangents.compare(vector(100, 2), vector(100, 2.5), tolerance=0.01) is None
    assert tangents.compare(vector(np.inf, 2), vector(np.inf, 2.5), tolerance=0.01) is not None
    assert tangents.compare(vector(np.nan), vector(np.nan)) is None
    assert "dtype" in tangents.compare(vector(1), vector(1).astype("float32"))
    assert tangents.compare({"k": "a"}, {"k": "b"}) == "x['k'] is 'a' in one and 'b' in the other"


def test_dtypes_and_zero_dimensional_arrays_survive():
    scalar = np.array(1, "float32")
    x = [scalar, scalar, np.float32(2), 1j]
    for made in (tangents.scale(x, np.float64(2)), tangents.perturb(x, tangents.random(x)), tangents.zero(x)):
        assert [type(leaf) for leaf in made] == [np.ndarray, np.ndarray, np.float32, complex]
        assert made[0] is made[1]
        assert made[0].dtype == "float32"


def test_a_modules_tangent_moves_its_weights_and_not_its_settings():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Dropout(0.5), torch.nn.Linear(2, 2))
    module[2].weight = module[0].weight
    moved = tangents.perturb(module, tangents.random(module))
    assert moved[1].p == 0.5
    assert moved[0].weight is moved[2].weight
    assert not torch.equal(moved[0].weight, module[0].weight)
    by_name = tangents.perturb(module, {"0": {"bias": torch.ones(2)}})
    assert torch.equal(by_name[0].bias, module[0].bias + 1)
