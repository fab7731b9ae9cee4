import copy
import gc
import pickle
import time
import weakref

import pytest
from helpers import in_threads, needs_fork
from hypothesis import given
from hypothesis import strategies as st
from reach import must_reach, reached

from lamport_core import MAX_TIME, ClockJumpError, ClockOverflowError, DecodeError, _native, pure

fields = st.tuples(st.integers(0, MAX_TIME), st.integers(0, 65535), st.integers(0, 65535))


@pytest.mark.parametrize(
    ("wall", "remotes", "expected"),
    [
        (100, [(100, 4), (100, 9)], (100, 10)),
        (10_000, [(1000, 7)], (10_000, 0)),
        (100, [(600, 3)], (600, 4)),
        (100, [(100, 65535)], (101, 0)),
    ],
)
def test_receiving(lib, wall, remotes, expected):
    clock = lib.HybridClock(1, now_ms=lambda: wall)
    stamps = [clock.recv(lib.HybridStamp(*remote, 2)) for remote in remotes]
    assert stamps[-1] == lib.HybridStamp(*expected, 1)


def test_stamps_rise_when_the_wall_clock_stands_still_or_steps_back(lib):
    wall = 100
    clock = lib.HybridClock(1, now_ms=lambda: wall)
    stamps = [clock.tick() for _ in range(65_537)]
    wall = 5
    stamps.append(clock.send())
    wall = 200
    stamps.append(clock.tick())
    assert stamps == sorted(set(stamps))
    assert list(map(str, stamps[-4:])) == ["100:65535@1", "101:0@1", "101:1@1", "200:0@1"]


def test_a_stamp_from_the_future_changes_nothing(lib):
    clock = lib.HybridClock(1, now_ms=lambda: 100)
    with pytest.raises(ClockJumpError, match=r"501 ms ahead.*max_drift_ms=500"):
        clock.recv(lib.HybridStamp(601, 0, 2))
    assert clock.tick() == lib.HybridStamp(100, 0, 1)


def test_its_own_past_is_accepted_after_the_wall_steps_back(lib):
    wall = 10_000
    clock = lib.HybridClock(1, now_ms=lambda: wall)
    last = clock.tick()
    wall = 9000
    assert clock.recv(last) == lib.HybridStamp(10_000, 1, 1)
    with pytest.raises(ClockJumpError):
        clock.recv(lib.HybridStamp(10_000, 2, 2))


def test_the_highest_stamp_does_not_wrap(lib):
    clock = lib.HybridClock(1, max_drift_ms=None)
    with pytest.raises(ClockOverflowError):
        clock.recv(lib.HybridStamp(MAX_TIME, 65535, 2))
    assert clock.recv(lib.HybridStamp(MAX_TIME, 65533, 2)).counter == 65534
    with pytest.raises(ClockOverflowError):
        clock.tick()


def test_the_default_is_the_system_clock(lib):
    before = time.time_ns() // 10**6
    assert before <= lib.HybridClock(1).tick().wall_ms <= time.time_ns() // 10**6


def test_bad_arguments(lib):
    with pytest.raises(TypeError, match="whole milliseconds"):
        lib.HybridClock(1, now_ms=time.time).tick()
    with pytest.raises(TypeError, match="a function"):
        lib.HybridClock(1, now_ms=5)
    with pytest.raises(TypeError, match="a HybridStamp, got Stamp"):
        lib.HybridClock(1).recv(lib.Stamp(1, 1))
    with pytest.raises(TypeError, match="same stamps"):
        copy.copy(lib.HybridClock(1))


def test_threads_repeat_nothing(lib, frequent_switches):
    clock = lib.HybridClock(1)
    results = in_threads(*[lambda: [clock.tick() for _ in range(2000)]] * 4)
    assert all(stamps == sorted(stamps) for stamps in results)
    assert len({stamp for stamps in results for stamp in stamps}) == 8000


def test_a_clock_in_a_cycle_with_its_source_is_collected(lib):
    def source():
        return 1

    source.clock = lib.HybridClock(1, now_ms=source)
    alive = weakref.ref(source.clock)
    del source
    gc.collect()
    assert alive() is None


@must_reach(ordered_by_counter=4, ordered_by_node=4)
@given(fields, fields, st.integers(0, 2))
def test_the_forms_are_exact_and_sort(lib, a, b, tied):
    b = a[:tied] + b[tied:]  # so that each of the fields gets to decide the order
    x, y = lib.HybridStamp(*a), lib.HybridStamp(*b)
    reached("ordered_by_counter", a[0] == b[0] and a[1] != b[1])
    reached("ordered_by_node", a[:2] == b[:2] and a[2] != b[2])
    assert tuple(x) == (x.wall_ms, x.counter, x.node) == a
    assert x == x.parse(f" {x}\r\n") == x.from_bytes(x.to_bytes()) == pickle.loads(pickle.dumps(x))
    assert (x < y) == (x.to_bytes() < y.to_bytes()) == (a < b)
    assert hash(_native.HybridStamp(*a)) == hash(pure.HybridStamp(*a))


def test_the_stored_forms(lib):
    stamp = lib.HybridStamp(1_800_000_000_000, 3, 7)
    assert (str(stamp), stamp.to_bytes().hex()) == ("1800000000000:3@7", "01a3185c500000030007")
    assert pickle.loads(b"clamport_core\nHybridStamp\n(I1800000000000\nI3\nI7\ntR.") == stamp
    for text in "", "5@7", "5:65536@7", "-5:1@7", "5:1@7@7":
        with pytest.raises(DecodeError):
            stamp.parse(text)
    with pytest.raises(DecodeError, match="10 bytes"):
        stamp.from_bytes(bytes(8))


@needs_fork
@pytest.mark.parametrize("kind", ["HybridClock", "VectorClock"])
@pytest.mark.parametrize("call", ["tick()", "recv(stamp)"])
def test_a_forked_clock_warns(python, kind, call):
    code = f"""if True:
        import os, warnings, lamport_core
        clock = lamport_core.{kind}(1)
        stamp = clock.tick()
        if not os.fork():
            with warnings.catch_warnings(record=True, action="always") as seen:
                clock.{call}, clock.{call}
            print(*(warning.filename for warning in seen), flush=True)
            os._exit(0)
        os.wait()
    """
    assert python("-c", code) == "<string>\n"
