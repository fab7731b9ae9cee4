"""The twins agree in results, exception types, messages, signatures and help."""

import inspect
import os
import tempfile
from array import array

import pytest
from helpers import Index, outcome
from hypothesis import given, settings
from hypothesis import strategies as st

from lamport_core import MAX_TIME, _native, pure

EDGES = [-1, 0, 1, 65535, 65536, 2**30, 2**40, 2**40 + 1, MAX_TIME, 2**48, 2**63 - 1, 2**63, 2**64]
ODD = [None, True, 1.5, "5", "1@2", b"1@2", (1, 2), [], Index(3), Index(-1), Index("x"), object]
small = st.integers(0, 4)
stamps = st.builds(
    lambda lib, time, node: lib.Stamp(time, node),
    st.sampled_from([_native, pure]),
    st.integers(0, 12) | st.just(MAX_TIME),
    small,
)
values = small | stamps | st.sampled_from(EDGES) | st.sampled_from(ODD)
buffers = st.builds(
    lambda data, wrap: wrap(data),
    st.binary(max_size=12) | st.lists(st.sampled_from(b"\0\1\3\x3f\x7f\x80\xff")).map(bytes),
    st.sampled_from([bytes, bytearray, memoryview, lambda data: array("B", data)]),
)
CLOCK_CALLS = {
    "tick": [],
    "send": [],
    "recv": [values],
    "merge": [values],
    "tick_many": [values],
    "recv_many": [st.lists(values, max_size=4) | buffers | values],
}


def calls(**methods):
    return st.lists(
        st.one_of([st.tuples(st.just(name), *arguments) for name, arguments in methods.items()]),
        min_size=5,
    )


def agree(class_name, arguments, options, steps):
    classes = [getattr(lib, class_name) for lib in (_native, pure)]
    made = [outcome(cls, *arguments, **options) for cls in classes]
    assert made[0] == made[1]
    if made[0][0] == class_name:
        native, twin = (cls(*arguments, **options) for cls in classes)
        for name, *given_ in steps:
            assert outcome(getattr(native, name), *given_) == outcome(getattr(twin, name), *given_)
            assert repr(native) == repr(twin)


@given(values, values)
def test_building_a_stamp(time, node):
    agree("Stamp", (time, node), {}, [("__hash__",), ("to_varint",), ("__reduce__",)])


@settings(max_examples=300)
@given(
    calls(
        from_key=[values],
        parse=[values | buffers | st.text("0123456789@ \n\x1c\x85-\u0663", max_size=8)],
        from_bytes=[values | buffers],
        read_varint=[values | buffers, values],
    )
)
def test_reading_a_stamp(steps):
    agree("Stamp", (0, 0), {}, steps)


@settings(max_examples=300)
@given(
    small | values,
    st.fixed_dictionaries({}, optional={"initial": values, "max_jump": values}),
    calls(**CLOCK_CALLS),
)
def test_a_clock(node, options, steps):
    agree("LamportClock", (node,), options, steps)


@settings(max_examples=60)
@given(
    st.fixed_dictionaries({}, optional={"initial": values, "max_jump": values}),
    calls(**CLOCK_CALLS),
)
def test_a_file_clock_is_a_clock(lib, options, steps):
    with tempfile.TemporaryDirectory() as folder:
        path = os.path.join(folder, "clock")
        made = outcome(lib.LamportClock, 1, **options)
        if made[0] != "LamportClock":
            assert outcome(lib.FileClock, path, 1, **options) == made
            assert os.listdir(folder) == []
            return
        model = lib.LamportClock(1, **options)
        with lib.FileClock(path, 1, **options) as clock:
            for name, *given_ in steps:
                expected = outcome(getattr(model, name), *given_)
                assert outcome(getattr(clock, name), *given_) == expected
                assert clock.time == model.time
        del clock


hybrid_stamps = st.builds(
    lambda lib, *fields: lib.HybridStamp(*fields),
    st.sampled_from([_native, pure]),
    st.sampled_from([0, 1, 502, MAX_TIME]),
    st.sampled_from([0, 65533, 65534, 65535]),
    small,
)


@given(
    st.tuples(*[small | values] * 3),
    calls(
        parse=[values | hybrid_stamps.map(str)],
        from_bytes=[values | buffers],
        __lt__=[values | hybrid_stamps],
        __eq__=[values | hybrid_stamps],
        __hash__=[],
        to_bytes=[],
    ),
)
def test_a_hybrid_stamp(fields, steps):
    agree("HybridStamp", fields, {}, steps)


@given(small | values, st.none() | values, calls(tick=[], recv=[hybrid_stamps | values]))
def test_a_hybrid_clock(now, drift, steps):
    agree("HybridClock", (1,), {"now_ms": lambda: now, "max_drift_ms": drift}, steps)


@given(values, st.none() | values, calls(tick=[], update=[values]))
def test_an_int_clock(initial, max_jump, steps):
    agree("IntClock", (initial,), {"max_jump": max_jump}, steps)


@settings(max_examples=300)
@given(
    st.sets(small) | st.lists(values, max_size=2) | values,
    st.fixed_dictionaries({}, optional={"node": values, "eager": values, "max_pending": values}),
    calls(
        on_message=[stamps | values, values],
        deliverable=[],
        pop=[],
        add_peer=[values, values],
        remove_peer=[values],
    ),
)
def test_a_queue(peers, options, steps):
    agree("TotalOrder", (peers,), options, steps)


@pytest.mark.parametrize("name", ["LamportClock", "TotalOrder"])
@pytest.mark.parametrize(("arguments", "options"), [((), {}), ((1, 2), {}), ((1,), {"id": 2})])
def test_a_wrong_constructor_call(name, arguments, options):
    assert name in outcome(getattr(_native, name), *arguments, **options)[1]
    agree(name, arguments, options, [])


def parameters(function):
    found = inspect.signature(function).parameters.values()
    return [(p.name, p.kind, p.default) for p in found if p.name != "self"]


@pytest.mark.parametrize("name", pure.__all__)
def test_help_is_the_same(name):
    native, twin = getattr(_native, name), getattr(pure, name)
    members = [member for member in dir(twin) if not member.startswith("_")]
    assert members == [member for member in dir(native) if not member.startswith("_")]
    for a, b in [(native, twin), *((getattr(native, m), getattr(twin, m)) for m in members)]:
        assert inspect.getdoc(a) == inspect.getdoc(b) != None  # noqa: E711
        if callable(b):
            assert parameters(a) == parameters(b)


@pytest.mark.parametrize("name", ["Stamp", "LamportClock", "FileClock", "TotalOrder"])
def test_subclasses_are_refused_alike(name):
    refusals = {outcome(type, "Mine", (getattr(lib, name),), {}) for lib in (_native, pure)}
    assert refusals == {(TypeError, f"type 'lamport_core.{name}' is not an acceptable base type")}
