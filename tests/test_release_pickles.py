"""Pickles that a release wrote still load, and what they hold still works.

release.py has the values that were pickled. A pickle loads as the classes of the backend in use,
so the last test runs the others again in a new interpreter for each backend.
"""

import json
import logging
import pickle
from pathlib import Path

import pytest
from release import STORED, NamedClock, SlottedClock

import lamport_core as lc
from lamport_core import Causality, Stamp, errors, protocols, pure, services, trace

PICKLES = json.loads((STORED / "version-1.pickles.json").read_text("ascii"))

# An IntClock that the pure backend pickled names the pure class, and loads as that in either.
INT_CLOCKS = lc.IntClock, pure.IntClock


def stored(*names):
    """Gives a test each stored form of these values, as `data`."""
    return pytest.mark.parametrize(
        "data",
        [
            pytest.param(text.encode("latin-1"), id=f"{name}, {form}")
            for name in names
            for form, text in PICKLES[name].items()
        ],
    )


def load(data, *classes):
    value = pickle.loads(data)
    assert type(value) in classes
    return value


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    """The pickles hold relative paths, and a trace must work without its logs."""
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def file_clock():
    with lc.FileClock("node.clock", 7, initial=41) as clock:
        yield clock


@stored("Stamp")
def test_stamps(data):
    stamps = pickle.loads(data)
    assert {type(stamp) for stamp in stamps} == {Stamp}
    assert [tuple(stamp) for stamp in stamps] == [(0, 0), (300, 7), (2**48 - 1, 65535)]
    assert lc.LamportClock(1).recv(stamps[1]) == Stamp(301, 1)


@stored("HybridStamp")
def test_a_hybrid_stamp(data):
    stamp = load(data, lc.HybridStamp)
    assert (stamp.wall_ms, stamp.counter, stamp.node) == (1_800_000_000_000, 3, 7)
    assert stamp in {lc.HybridStamp.parse("1800000000000:3@7")}


@stored("VectorStamp")
def test_a_vector_stamp(data):
    stamp = load(data, lc.VectorStamp)
    assert (stamp["shop"], stamp[7], len(stamp)) == (2, 1, 2)
    assert stamp in {lc.VectorStamp({"shop": 2, 7: 1})}
    assert stamp.compare(lc.VectorClock("stock").recv(stamp)) is Causality.BEFORE


@stored("Causality")
def test_causality(data):
    names = ["BEFORE", "AFTER", "EQUAL", "CONCURRENT"]
    assert pickle.loads(data) == {name: Causality[name] for name in names}


@stored("errors")
def test_errors(data):
    loaded = pickle.loads(data)
    assert len(loaded) == 9
    for name, error in loaded.items():
        assert type(error) is getattr(errors, name)
        assert (error.args, str(error)) == (("the cause",), "the cause")


@stored("IntClock")
def test_an_int_clock(data):
    clock = load(data, *INT_CLOCKS)
    assert (clock.time, clock.tick(), clock.update(2**62)) == (41, 42, 2**62 + 1)


@stored("IntClock with max_jump")
def test_an_int_clock_keeps_its_limit(data):
    clock = load(data, *INT_CLOCKS)
    with pytest.raises(lc.ClockJumpError):
        clock.update(142)
    assert clock.update(141) == 142


@stored("IntClock subclass")
def test_a_subclass_keeps_its_attributes(data):
    clock = load(data, NamedClock)
    with pytest.raises(lc.ClockJumpError):
        clock.update(142)
    assert (clock.name, clock.tick()) == ("shop", 42)


@stored("IntClock subclass with slots")
def test_a_subclass_keeps_its_slots(data):
    clock = load(data, SlottedClock)
    assert (clock.name, clock.tick()) == ("stock", 42)


@stored("FileClock")
def test_a_file_clock_shares_its_file_and_keeps_its_limit(data, file_clock):
    with load(data, lc.FileClock) as clock:
        assert (clock.tick(), file_clock.tick()) == (Stamp(42, 7), Stamp(43, 7))
        with pytest.raises(lc.ClockJumpError):
            clock.recv(144)
        assert clock.recv(143) == Stamp(144, 7)


@stored("FileClock without max_jump")
def test_a_file_clock_without_a_limit(data, file_clock):
    with load(data, lc.FileClock) as clock:
        assert clock.recv(2**47) == Stamp(2**47 + 1, 7)


@stored("FileClock")
def test_a_file_clock_does_not_start_again_without_its_file(data):
    with pytest.raises(lc.ClockFileError):
        pickle.loads(data)
    assert not Path("node.clock").exists()


@stored("Packet")
def test_packets(data):
    first, last = pickle.loads(data)
    assert type(first) is type(last) is protocols.Packet
    assert (first.node, first.sequence, first.ack, first.leaving) == (1, 1, None, False)
    assert last == protocols.Packet(1, 2, ack=Stamp(9, 1), leaving=True)
    receiver = protocols.Broadcast(2, [1])
    receiver.receive(first)
    receiver.receive(last)
    assert receiver.deliverable() == [(Stamp(1, 1), "first"), (Stamp(2, 1), {"second": 2})]


@stored("MutexMessage")
def test_a_mutex_message(data):
    message = load(data, protocols.MutexMessage)
    assert (message.kind, message.stamp, message.request) == ("request", Stamp(5, 1), Stamp(5, 1))
    mutex = protocols.LamportMutex(2, [1])
    mutex.receive(message)
    assert mutex.outgoing() == [(1, ("reply", Stamp(6, 2), Stamp(5, 1)))]


def check_open_request(mutex, request):
    assert (mutex.token, mutex.waiting_on()) == (None, [1])
    assert mutex.outgoing() == [(1, ("request", request, request))]
    mutex.receive(protocols.MutexMessage("reply", Stamp(50, 1), request))
    assert mutex.token == request


@stored("LamportMutex")
def test_a_lamport_mutex(data, file_clock):
    check_open_request(load(data, protocols.LamportMutex), Stamp(1, 7))
    assert file_clock.time == 51


@stored("RicartAgrawalaMutex")
def test_a_ricart_agrawala_mutex(data, file_clock):
    check_open_request(load(data, protocols.RicartAgrawalaMutex), Stamp(2, 7))
    assert file_clock.time == 51


@stored("StampFilter")
def test_a_stamp_filter(data, file_clock):
    record = logging.makeLogRecord({})
    assert load(data, services.StampFilter).filter(record)
    assert record.lamport == Stamp(42, 7)


@stored("JsonFormatter")
def test_a_json_formatter(data):
    record = logging.makeLogRecord({"msg": "order", "lamport": Stamp(42, 7)})
    line = json.loads(load(data, services.JsonFormatter).format(record))
    assert (line["lamport"], line["node"], line["event"]) == (42, "shop", "order")


def labels(events):
    return [event.fields["event"] for event in events]


def rows(log):
    assert {type(event) for event in log.events} == {trace.Event}
    return [(it.time, it.node, it.number, it.send, it.recv, it.place) for it in log.events]


@stored("Trace unstamped")
def test_an_unstamped_trace(data):
    log = load(data, trace.Trace)
    assert rows(log) == [
        (1, 7, 1, "m3", (), "unstamped.jsonl:3"),
        (1, "A", 1, "m1", (), "unstamped.jsonl:2"),
        (2, "B", 1, 2, ("m1",), "unstamped.jsonl:1"),
        (3, "A", 2, None, (2, "m3"), "unstamped.jsonl:4"),
    ]
    assert log.notes == ()
    for name in "order", "1@A", "unstamped.jsonl:2", "m1":
        assert log.find(name) is log.events[1]
    assert log.compare("order", "reserve") is Causality.BEFORE
    assert log.compare("confirm", "edit") is Causality.AFTER
    assert log.compare("edit", "reserve") is Causality.CONCURRENT
    assert labels(log.chain("reserve", "confirm")) == ["reserve", "confirm"]
    assert labels(log.past("confirm")) == ["edit", "order", "reserve"]
    assert labels(log.future("order")) == ["reserve", "confirm"]
    assert log.cut(2) == {7: 1, "A": 1, "B": 1}
    assert log.is_consistent(log.cut(2))
    assert not log.is_consistent({"B": 1})
    assert list(log.to_shiviz()) == [
        "(?<host>\\S*) (?<clock>{.*})\\n(?<event>.*)",
        "",
        '7 {"7": 1}',
        "edit",
        'A {"A": 1}',
        "order",
        'B {"A": 1, "B": 1}',
        "reserve",
        'A {"A": 2, "B": 1, "7": 1}',
        "confirm",
    ]


@stored("Trace stamped")
def test_a_stamped_trace(data):
    log = load(data, trace.Trace)
    assert rows(log) == [
        (10, "A", 1, "m1", (), "stamped.jsonl:1"),
        (15, 7, 1, None, ("lost",), "stamped.jsonl:3"),
        (20, "B", 1, None, ("m1",), "stamped.jsonl:2"),
        (21, "B", 2, None, (), "stamped.jsonl:4"),
    ]
    assert log.notes == ("receives whose send is not in the logs, taken as local events: 1",)
    assert log.find("15@7").fields == {"event": "edit", "recv": "lost", "lamport": "15@7"}
    assert log.compare("order", "ship") is Causality.BEFORE
    assert log.compare("edit", "ship") is Causality.CONCURRENT
    assert labels(log.chain("order", "ship")) == ["order", "reserve", "ship"]
    assert labels(log.past("ship")) == ["order", "reserve"]
    assert log.cut(19) == {7: 1, "A": 1, "B": 0}
    assert list(log.to_shiviz()) == [
        "(?<host>\\S*) (?<clock>{.*})\\n(?<event>.*)",
        "",
        'A {"A": 1}',
        "order",
        '7 {"7": 1}',
        "edit",
        'B {"A": 1, "B": 1}',
        "reserve",
        'B {"A": 1, "B": 2}',
        "ship",
    ]


@stored("Trace from ShiViz")
def test_a_trace_from_shiviz(data):
    log = load(data, trace.Trace)
    message = log.find("order").send
    assert message is not None
    assert rows(log) == [
        (1, "A", 1, message, (), "shiviz.log:1"),
        (1, "C", 1, None, (), "shiviz.log:6"),
        (2, "B", 1, None, (message,), "shiviz.log:3"),
        (3, "B", 2, None, (), "shiviz.log:8"),
    ]
    assert log.notes == ("lines that matched nothing: 1, the first at shiviz.log:5",)
    assert log.compare("ship", "order") is Causality.AFTER
    assert log.compare("edit", "ship") is Causality.CONCURRENT
    assert labels(log.chain("order", "ship")) == ["order", "reserve", "ship"]
    assert labels(log.past("ship")) == ["order", "reserve"]
    assert log.cut(2) == {"A": 1, "B": 1, "C": 1}
    assert list(log.to_shiviz()) == [
        "(?<host>\\S*) (?<clock>{.*})\\n(?<event>.*)",
        "",
        'A {"A": 1}',
        "order",
        'C {"C": 1}',
        "edit",
        'B {"A": 1, "B": 1}',
        "reserve",
        'B {"A": 1, "B": 2}',
        "ship",
    ]


@stored("Event")
def test_a_lone_event(data):
    event = load(data, trace.Event)
    assert (event.time, event.node, event.number, event.send, event.recv) == (2, "B", 1, 2, ("m1",))
    assert (str(event), event.place) == ("2@B", "unstamped.jsonl:1")
    assert event.fields == {
        "node": "B",
        "event": "reserve",
        "recv": "m1",
        "send": 2,
        "items": ["caf\xe9", 1.5],
    }


@stored("Trace and Event", "Event and Trace")
def test_an_event_still_belongs_to_its_trace(data):
    pair = {type(value): value for value in pickle.loads(data)}
    log, event = pair[trace.Trace], pair[trace.Event]
    assert log.find("reserve") is event
    assert log.compare(event, "reserve") is Causality.EQUAL
    assert labels(log.past(event)) == ["order"]
    assert labels(log.future(event)) == ["confirm"]


def test_in_each_backend(python):
    options = ["-q", "--noconftest", "-p", "no:cacheprovider", "--basetemp", "temporary"]
    python("-m", "pytest", __file__, *options, "-k", "not test_in_each_backend")
