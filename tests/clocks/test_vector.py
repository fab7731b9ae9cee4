import copy
import json
import pickle

import pytest
from helpers import in_threads
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached

from lamport_core import Causality, ClockOverflowError, DecodeError, VectorClock, VectorStamp

counts = st.dictionaries(st.sampled_from(["a", "é", "", "007", 0, 7]), st.integers(0, 3))


@must_reach(before=600, concurrent=1500)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.none() | st.integers(0, 100)), min_size=8, max_size=30)
)
def test_stamps_show_exactly_what_happened_before(steps):
    clocks = [VectorClock(node) for node in ("a", "b", 0, 1)]
    stamps, pasts, last = [], [], {}
    for node, source in steps:
        parents = [last[node]] if node in last else []
        if source is None or not stamps:
            stamps.append(clocks[node].tick())
        else:
            parents.append(source % len(stamps))
            stamps.append(clocks[node].recv(stamps[parents[-1]]))
        pasts.append(set(parents).union(*(pasts[parent] for parent in parents)))
        last[node] = len(pasts) - 1
    for i, a in enumerate(stamps):
        for j, b in enumerate(stamps):
            before, after, same = i in pasts[j], j in pasts[i], i == j
            expected = (
                "equal" if same else "before" if before else "after" if after else "concurrent"
            )
            assert a.compare(b) is Causality(expected)
            reached(expected)
            assert (a < b, a > b, a <= b, a >= b) == (before, after, before or same, after or same)


def test_zero_entries_do_not_count():
    a, b = VectorStamp({"a": 3}), VectorStamp({"a": 3, "b": 0})
    assert (a == b, hash(a) == hash(b), a.compare(b), dict(b)) == (
        True,
        True,
        Causality.EQUAL,
        {"a": 3},
    )


@given(counts, counts)
def test_the_union_is_the_entrywise_maximum(a, b):
    expected = {node: max(a.get(node, 0), b.get(node, 0)) for node in {*a, *b}}
    assert VectorStamp(a) | VectorStamp(b) == VectorStamp(expected)


@given(counts)
def test_round_trips(mapping):
    stamp = VectorStamp(mapping)
    through_json = VectorStamp(json.loads(json.dumps(dict(stamp))))
    for other in through_json, VectorStamp.parse(str(stamp)), pickle.loads(pickle.dumps(stamp)):
        assert (other, hash(other)) == (stamp, hash(stamp))


def test_the_stored_forms():
    stamp = VectorStamp({"b": 1, 7: 2})
    assert (str(stamp), stamp["7"], stamp.get("c")) == ('{"7":2,"b":1}', 2, None)
    assert pickle.loads(b"clamport_core\nVectorStamp\n((dVb\nI1\nsI7\nI2\nstR.") == stamp


def test_a_stamp_does_not_change():
    source, clock = {"a": 1}, VectorClock("b")
    stamp = VectorStamp(source)
    source["a"] = 2
    first = clock.recv(stamp)
    clock.send()
    assert (stamp, first) == ({"a": 1}, {"a": 1, "b": 1})
    with pytest.raises(TypeError):
        stamp["a"] = 5


@pytest.mark.parametrize(
    ("call", "error", "words"),
    [
        (lambda: VectorStamp({"a": -1}), ValueError, "from 0"),
        (lambda: VectorStamp({"a": 1.5}), TypeError, "integer"),
        (lambda: VectorStamp({7: 1, "7": 2}), ValueError, "one node twice"),
        (lambda: VectorStamp('{"a":1}'), TypeError, "VectorStamp.parse"),
        (lambda: VectorStamp.parse("[1]"), DecodeError, "such as"),
        (lambda: VectorStamp.parse(b"\xff{"), DecodeError, "such as"),
        (lambda: VectorClock(None), TypeError, "str or an integer"),
        (lambda: VectorClock("a").recv({"a": 1}), TypeError, "a VectorStamp"),
        (lambda: VectorClock("a").recv(VectorStamp({"a": 2**63 - 1})), ClockOverflowError, "past"),
        (lambda: copy.copy(VectorClock("a")), TypeError, "same stamps"),
    ],
)
def test_refusals(call, error, words):
    with pytest.raises(error, match=words):
        call()


def test_threads_lose_and_repeat_nothing(frequent_switches):
    clock = VectorClock("a")
    results = in_threads(*[lambda: [clock.tick()["a"] for _ in range(1000)]] * 4)
    assert sorted(count for counts in results for count in counts) == list(range(1, 4001))
