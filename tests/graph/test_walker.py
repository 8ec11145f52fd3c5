import collections
import dataclasses
import functools
import gc
import logging
import threading
import types
from typing import Generic, NamedTuple, TypeVar

import numpy as np
import pytest

from ruletest import UsageError
from ruletest._graph import NODE_LIMIT, flatten, flatten_all, show, show_graph, walk
from ruletest._graph.matching import aligned, correspond


class Point(NamedTuple):
    w: object
    name: str = "p"


@dataclasses.dataclass(frozen=True, slots=True)
class Validated:
    w: object

    def __post_init__(self):
        assert isinstance(self.w, np.ndarray)


class Plain(Generic[TypeVar("T")]):
    def __init__(self, w=None, **more):
        self.w = w
        vars(self).update(more)

    def total(self):
        return self.w.sum()

    @functools.cached_property
    def doubled(self):
        return 2 * self.w


class Slots:
    __slots__ = ("__hidden", "unset")

    def __init__(self, w):
        self.__hidden = w


class Attributes(dict):
    def __init__(self, w):
        super().__init__(w=w)
        self.__dict__ = self


class Tagged(list):
    def __init__(self, w):
        super().__init__([w])
        self.tag = "t"


def paths(graph):
    return [graph.path(index) for index in range(len(graph.leaves))]


@pytest.mark.parametrize(
    ("make", "path"),
    [
        (lambda w: w, "x"),
        (lambda w: (1, w), "x[1]"),
        (lambda w: [[w]], "x[0][0]"),
        (lambda w: {"k": w}, "x['k']"),
        (lambda w: {(1, 2): w}, "x[(1, 2)]"),
        (Point, "x.w"),
        (Validated, "x.w"),
        (Plain, "x.w"),
        (Slots, "x._Slots__hidden"),
        (Attributes, "x['w']"),
        (Tagged, "x[0]"),
        (lambda w: collections.OrderedDict(k=w), "x['k']"),
        (lambda w: collections.defaultdict(list, k=w), "x['k']"),
        (lambda w: collections.deque([w], maxlen=2), "x[0]"),
        (lambda w: collections.UserDict(k=w), "x.data['k']"),
        (lambda w: types.MappingProxyType({"k": w}), "x['k']"),
        (lambda w: types.SimpleNamespace(w=w), "x.w"),
        (lambda w: Plain(w).total, "x.w"),
        (lambda w: functools.partial(np.add, w), "x.args[0]"),
    ],
)
def test_each_container_is_rebuilt_around_a_new_leaf(make, path):
    old, new = np.ones(2), np.zeros(2)
    value = make(old)
    graph = flatten(value)
    assert paths(graph) == [path]
    assert graph.under(path) == [0]
    assert graph.opaque == []
    rebuilt = graph.rebuild([new])
    assert type(rebuilt) is type(value)
    assert flatten(rebuilt).leaves[0] is new
    assert flatten(value).leaves[0] is old
    assert correspond(graph, flatten(rebuilt)).difference is None
    assert flatten(graph.rebuild([None])).leaves == []


def test_rebuilt_containers_behave_like_their_originals():
    w = np.ones(2)
    plain = Plain(w)
    assert plain.doubled[0] == 2
    value = [collections.defaultdict(list), collections.deque([w], maxlen=2), Attributes(w), plain, plain.total]
    table, queue, attributes, plain, total, add = flatten([*value, functools.partial(np.add, w)]).rebuild([3 * w])
    assert table["new"] == []
    assert queue.maxlen == 2
    assert attributes.w is attributes["w"]
    assert plain.doubled[0] == 6
    assert total.__self__ is plain
    assert add(1)[0] == 4


def test_a_cycle_through_tuples_closes_from_either_end():
    inner = []
    outer = (Point((inner, np.ones(1))),)
    inner.append(outer)
    copied = flatten(outer).rebuild([0.0])
    assert copied[0].w[0][0] is copied is not outer
    copied = flatten(inner).rebuild([0.0])
    assert copied[0][0].w[0] is copied is not inner


def test_sharing_is_kept_across_roots_and_found_by_any_route():
    w, v = np.ones(1), np.ones(1)
    graph = flatten_all({"p": Point(w), "pq": [v, w]})
    assert paths(graph) == ["p.w", "pq[0]"]
    assert [graph.under(path) for path in ("p", "p[0]", "pq", "pq[1]", "p.name", "q")] == [
        [0],
        [0],
        [0, 1],
        [0],
        [],
        [],
    ]
    rebuilt = graph.rebuild(["a", "b"])
    assert rebuilt == {"p": Point("a"), "pq": ["b", "a"]}


def test_scalars_are_leaves_on_request_and_independent_at_each_place():
    pair = (1.5, 2j, 3, True)
    assert flatten([pair, pair]).leaves == []
    assert paths(flatten([pair, pair], scalars=True)) == ["x[0][0]", "x[0][1]", "x[1][0]", "x[1][1]"]


def test_an_array_reached_twice_is_one_leaf_if_it_is_mutable(backend):
    x = backend.from_host(np.ones(2), "float64")
    for _ in range(2):  # the second time, the fast path knows the type
        assert len(flatten((x, x)).leaves) == (1 if backend.mutable else 2)


def test_what_cannot_be_looked_into_is_named_and_passed_along():
    value = Plain(
        np.ones(1),
        lock=threading.Lock(),
        stream=(n for n in ()),
        peers={Plain(np.ones(1))},
        by_object={Plain(np.ones(1)): 1},
        ragged=np.array([None]),
        thread=threading.current_thread(),
        log=logging.getLogger("quiet"),
        names={"a"},
    )
    graph = flatten(value, "m")
    assert [path for path, _ in graph.opaque] == [
        "m.lock",
        "m.stream",
        "m.peers",
        "m.by_object",
        "m.ragged",
        "m.thread",
    ]
    assert "lock" in graph.opaque[0][1]
    assert paths(graph) == ["m.w"]
    rebuilt = graph.rebuild([None])
    assert (rebuilt.lock, rebuilt.log) == (value.lock, value.log)
    assert rebuilt.names == value.names
    assert rebuilt.names is not value.names


def test_sentinels_and_owners_of_resources_keep_their_identity():
    class Sentinel: ...

    class Handle(Plain):
        def __del__(self): ...

    value = [Sentinel(), Handle(3)]
    assert all(new is old for new, old in zip(flatten(value).rebuild([]), value, strict=True))


def test_each_rebuilt_value_replays_its_random_generator():
    graph = flatten([np.random.default_rng(0)])
    assert graph.rebuild([])[0].random() == graph.rebuild([])[0].random() == graph.value[0].random()


def test_mismatch_names_the_path():
    w, v = np.ones(1), np.ones(1)
    loop = [w]
    loop.append(loop)

    def mismatch(one, other):
        return correspond(flatten(one), flatten(other)).difference

    assert mismatch({"a": [w]}, {"a": (w,)}) == "x['a'] is a list in one and a tuple in the other"
    assert mismatch({"a": w}, {"a": w, "b": v}) == "x['b'] is only in the second value"
    assert mismatch([w, w], [w, v]) == "x[1] and x[0] are one object in the first value and two in the other"
    assert mismatch([w, v], [w, w]) == "x[1] and x[0] are one object in the second value and two in the other"
    assert "x[1] and x are one object" in mismatch(loop, [w, loop])
    assert mismatch({"a": w, "b": v}, {"b": v, "a": w}) is None
    assert aligned(flatten({"a": w, "b": v}), flatten({"b": v, "a": w}))[0] is w


def test_show_prints_what_it_met_before_as_a_path():
    node = Plain(np.array([1.0, 2.0]))
    node.me = node
    assert show(node) == "Plain(w=[1.0, 2.0], me=<x>)"
    assert show_graph(flatten_all({"a": node.w, "b": {"k": (node.w,)}})) == "a = [1.0, 2.0], b = {'k': (<a>,)}"
    assert len(show([np.ones((100, 100)) for _ in range(1000)])) < 600


@pytest.mark.parametrize(
    "roots", [{"big": [[] for _ in range(60)]}, {"a": [], "big": [np.ones(1) for _ in range(60)], "z": []}]
)
def test_a_graph_past_the_limit_is_refused(monkeypatch, roots):
    assert NODE_LIMIT == 1_000_000
    monkeypatch.setattr(walk, "NODE_LIMIT", 50)
    with pytest.raises(UsageError, match=r"^big takes .* limit of 50 nodes"):
        flatten_all(roots)
    assert gc.isenabled()


def test_a_module_runs_on_the_given_leaves_and_keeps_tied_weights():
    torch = pytest.importorskip("torch")
    module = torch.nn.Sequential(torch.nn.Linear(2, 2, bias=False), torch.nn.ReLU(), torch.nn.Linear(2, 2, bias=False))
    module[2].weight = module[0].weight
    graph = flatten(module, "m")
    assert (paths(graph), graph.under("m.2.weight"), graph.opaque) == (["m.0.weight"], [0], [])
    assert graph.rebuild([2 * torch.eye(2)])(torch.ones(2)).tolist() == [4, 4]
    assert isinstance(module[0].weight, torch.nn.Parameter)


def test_torch_results_and_operators():
    torch = pytest.importorskip("torch")
    value = [torch.ones(2, 2).max(0), torch.ops.aten.add.Tensor, torch.float32, torch.Size([2]), torch.Generator()]
    graph = flatten(value)
    assert (paths(graph), graph.opaque) == (["x[0].values", "x[0].indices"], [])
    rebuilt = graph.rebuild(graph.leaves)
    assert type(rebuilt[0]) is type(value[0])
    assert rebuilt[1:4] == value[1:4]


def test_a_registered_pytree_keeps_its_static_fields_and_may_be_cyclic():
    jax = pytest.importorskip("jax")

    @jax.tree_util.register_dataclass
    @dataclasses.dataclass
    class Layer:
        w: object
        next: object = None
        rate: float = dataclasses.field(default=0.5, metadata={"static": True})

    layer = Layer(np.ones(1))
    assert paths(flatten(layer, scalars=True)) == ["x.w"]
    layer.next = layer
    rebuilt = flatten(layer).rebuild([None])
    assert rebuilt.next is rebuilt is not layer
