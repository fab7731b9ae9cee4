"""A file clock shared by real processes, which are killed at any moment."""

import random
import sys
import time

import pytest
from file_clocks import opener, program
from support.helpers import ROOT, needs_fork, needs_unix

both_kinds = pytest.mark.parametrize("kind", ["lamport", "hybrid"])
# The storage is shared, so the hybrid runs of the longer tests can wait for the slow suite.
both_kinds_long = pytest.mark.parametrize(
    "kind", ["lamport", pytest.param("hybrid", marks=pytest.mark.slow)]
)
only_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs the locks of Linux")

OPEN_ON_A_WORD = """
import sys, lamport_core
print("ready", flush=True)
sys.stdin.readline()
clock = lamport_core.FileClock(sys.argv[1], 7)
"""

COUNT = f"""{OPEN_ON_A_WORD}
print(*(t for _ in range(100) for t in (clock.tick().time, *clock.tick_many(20))), flush=True)
sys.stdin.readline()
"""

# Each jump passes the bound, so most of the time goes into raising it.
JUMP_FOR_EVER = f"""{OPEN_ON_A_WORD}
for _ in range(3000):
    print(clock.recv(clock.time + 2**27).time, clock.tick().time, flush=True)
sys.stdin.readline()
"""


def release(processes):
    for process in processes:
        assert process.stdout.readline() == "ready\n"
    for process in processes:
        print(file=process.stdin, flush=True)


def count_together(processes):
    release(processes)
    results = [list(map(int, process.stdout.readline().split())) for process in processes]
    assert all(len(times) == 2100 and times == sorted(times) for times in results)
    issued = sorted(time for times in results for time in times)
    assert len(set(issued)) == len(issued)
    return issued


@needs_unix
@both_kinds_long
def test_eight_processes_create_one_clock(kind, spawn, tmp_path):
    issued = count_together([spawn("-c", program(kind, COUNT), "clock") for _ in range(8)])
    assert issued == list(range(1, 8 * 2100 + 1))
    assert [path.name for path in tmp_path.iterdir()] == ["clock"]


@both_kinds
def test_native_and_pure_processes_share_a_clock(kind, spawn):
    code = program(kind, COUNT)
    count_together([spawn("-c", code, "clock", LAMPORT_CORE_NO_EXTENSIONS=n) for n in "0101"])


COPY_MEANWHILE = f"""{OPEN_ON_A_WORD}
import os, shutil, threading
def back_up():
    while True:
        shutil.copy(sys.argv[1], f"copy{{os.getpid()}}")
threading.Thread(target=back_up, daemon=True).start()
sys.setswitchinterval(1e-5)
print(*(clock.recv(clock.time + 2**27 * (n % 20 == 0)).time for n in range(2100)), flush=True)
sys.stdin.readline()
"""


@only_linux
def test_a_thread_may_copy_the_file(spawn):
    count_together([spawn("-c", COPY_MEANWHILE, "clock") for _ in range(3)])


@only_linux
@pytest.mark.parametrize("fork", ["os.fork", "ctypes.PyDLL(None).fork"], ids=["hooks", "no hooks"])
def test_the_mutex_keeps_out_a_child_and_the_first_release_after_a_close(python, fork):
    """The first release takes the same byte with lockf."""
    code = f"""if True:
        import ctypes, fcntl, os, time, lamport_core
        from lamport_core._clock_file.file import open_file
        file, _ = open_file("clock", 7, None, 0)
        go, tell = os.pipe()
        if not {fork}():
            os.read(go, 1)
            try:
                fcntl.lockf(os.open("clock", os.O_RDWR), fcntl.LOCK_EX | fcntl.LOCK_NB, 1, 2**20)
            except OSError:
                os.write(1, b"refused ")
            open("waiting", "w").close()
            file.locked(os.write, 1, b"child")
            os._exit(0)

        def hold():
            open("clock").close()
            os.write(tell, b"x")
            while not os.path.exists("waiting"):
                time.sleep(0.01)
            time.sleep(0.1)
            os.write(1, b"parent ")

        file.locked(hold)
        os.wait()
    """
    assert python("-c", code) == "refused parent child"


@needs_fork
@pytest.mark.parametrize(
    ("before", "inside"),
    [("os.fork()", "1"), ("ctypes.PyDLL(None).fork()", "1"), ("1", "os.fork()")],
    ids=["hooks", "no hooks", "while it is locked"],
)
def test_an_idle_child_does_not_keep_a_killed_parents_lock(spawn, before, inside):
    code = f"""if True:
        import ctypes, os, signal, sys
        from lamport_core._clock_file.file import open_file
        file, _ = open_file("clock", 7, None, 0)

        def idle_if_child(pid):
            if not pid:
                sys.stdin.read()
                os._exit(0)

        idle_if_child({before})
        file.locked(lambda: idle_if_child({inside}) or os.kill(os.getpid(), signal.SIGKILL))
    """
    assert spawn("-c", code).wait() == -9
    other = spawn("-c", "import lamport_core; print(lamport_core.FileClock('clock', 7).tick())")
    assert (other.wait(60), other.stdout.read()) == (0, "1@7\n")


@needs_fork
def test_a_thread_that_an_earlier_fork_hook_starts_may_tick(python):
    code = """if True:
        import os, threading, time
        issued, threads = [], []
        def count():
            issued.extend(clock.recv(clock.time + 2**27 * (n == 0)).time for n in range(30))
        def restart():
            threads.append(threading.Thread(target=count))
            threads[0].start()
            time.sleep(0.001)
        os.register_at_fork(after_in_child=restart)
        import lamport_core
        clock, (read, write) = lamport_core.FileClock("clock", 7), os.pipe()
        for _ in range(15):
            if not os.fork():
                threads[0].join()
                os.write(write, " ".join(map(str, issued[-30:])).encode() + b" ")
                os._exit(0)
            count()
            os.wait()
        os.close(write)
        with open(read) as children:
            print(len({*issued, *map(int, children.read().split())}))
    """
    assert python("-c", code) == "900\n"


@needs_fork
@pytest.mark.parametrize(
    "clock", ["FileClock('clock', 7)", "LamportClock(7)", "HybridClock(7)", "VectorClock(7)"]
)
def test_our_fork_hook_may_run_at_any_point_of_such_a_thread(python, clock):
    code = f"""if True:
        import sys, lamport_core
        from lamport_core.pure.clocks import fork as fork_guard
        def hook_before_each_line(frame, event, argument):
            fork_guard._after_fork()
            return hook_before_each_line
        clock = lamport_core.{clock}
        sys.settrace(hook_before_each_line)
        print(clock.tick() < clock.tick())
    """
    assert python("-c", code) == "True\n"


@both_kinds_long
def test_kill_9_at_any_moment(kind, lib, spawn, tmp_path):
    chance, highest, open_clock = random.Random(4), {}, opener(kind, lib)
    for attempt in range(12):
        # Some rounds race the creation, and in some this process keeps the live block in use.
        path = tmp_path / f"clock{attempt // 3}"
        survivor = open_clock(path, 7) if attempt % 3 == 2 else None
        victims = [spawn("-c", program(kind, JUMP_FOR_EVER), path) for _ in range(2)]
        release(victims)
        # Some rounds wait for two jumps first. On macOS, one sync can outlast the sleep below.
        early = "".join(victims[0].stdout.readline() for _ in range(2 * (attempt % 3 == 1)))
        time.sleep(chance.random() * (0.03 if attempt % 3 else 0.003))
        for victim in victims:
            victim.kill()
        issued = list(map(int, " ".join([early, *(it.stdout.read() for it in victims)]).split()))
        assert len(set(issued)) == len(issued)
        assert min(issued, default=2**48) > highest.get(path, 0)
        after = (survivor or open_clock(path, 7)).tick().time
        assert after > max(issued, default=highest.get(path, 0))
        highest[path] = after
    assert max(highest.values()) > 2**28, "the victims must have done some work"


@needs_fork
@both_kinds_long
def test_kill_9_at_each_system_call(kind, python):
    code = """if True:
        import fcntl, itertools, os, signal, lamport_core

        def die_at(nth):
            calls = itertools.count(1)
            def watch(module, name):
                real = getattr(module, name)
                def call(*arguments):
                    if next(calls) == nth:
                        os.kill(os.getpid(), signal.SIGKILL)
                    return real(*arguments)
                setattr(module, name, call)
            for name in "open", "write", "fsync", "link", "unlink", "close":
                watch(os, name)
            watch(fcntl, "lockf"), watch(fcntl, "fcntl")

        for nth in itertools.count(1):
            read, write = os.pipe()
            if not os.fork():
                report = open(write, "w", buffering=1)
                die_at(nth)
                clock = lamport_core.FileClock(f"clock{nth}", 7)
                for remote in 0, 10**6, 10**9:
                    print(clock.recv(remote).time, file=report)
                os._exit(0)
            os.close(write)
            with open(read) as report:
                issued = max(map(int, report), default=0)
            assert lamport_core.FileClock(f"clock{nth}", 7).tick().time > issued
            if not os.wait()[1]:
                break
        print(nth > 25, issued)
    """
    assert python("-c", program(kind, code)) == "True 1000000001\n"


@needs_fork
def test_forked_and_spawned_workers_share_the_clock(python, tmp_path):
    (tmp_path / "pools.py").write_text("""if True:
        import multiprocessing, lamport_core

        def count(given):
            return [(given or clock).tick().time for _ in range(500)]

        if __name__ == "__main__":
            clock = lamport_core.FileClock("clock", 7)
            issued = count(clock)
            for method, argument in ("fork", None), ("spawn", clock):
                with multiprocessing.get_context(method).Pool(2) as pool:
                    issued += sum(pool.map(count, [argument] * 4), [])
            print(len(set(issued)), clock.tick().time > max(issued))
    """)
    assert python("-W", "error::RuntimeWarning", "pools.py") == "4500 True\n"


@needs_fork
def test_a_fork_while_one_thread_owns_a_clock_and_another_syncs(python):
    code = """if True:
        import os, signal, threading, lamport_core
        from lamport_core._clock_file import system
        own, inside, done = threading.local(), threading.Semaphore(0), threading.Event()

        def keep():
            own.clock = lamport_core.FileClock("kept", 7)
            inside.release()
            done.wait()

        busy = lamport_core.FileClock("busy", 7)
        threading.Thread(target=keep).start()
        inside.acquire()
        system.sync = lambda _: (inside.release(), done.wait())
        threading.Thread(target=busy.tick).start()
        inside.acquire()
        if not (child := os.fork()):
            os._exit(0)
        watchdog = threading.Timer(20, os.kill, [child, signal.SIGKILL])
        watchdog.start()
        print(os.wait()[1])
        watchdog.cancel()
        done.set()
    """
    assert python("-W", "ignore::DeprecationWarning", "-c", code) == "0\n"


@pytest.mark.skipif(sys.version_info < (3, 14), reason="needs concurrent.interpreters")
@pytest.mark.parametrize("backend", ["pure"], indirect=True)
def test_a_subinterpreter_is_refused(python):
    code = """if True:
        from concurrent import interpreters
        other = interpreters.create()
        try:
            other.exec("import lamport_core; lamport_core.FileClock('clock', 7)")
        except interpreters.ExecutionFailed as error:
            print(error.excinfo.msg)
        other.close()
    """
    assert "only in the main interpreter" in python("-c", code)


@needs_unix
def test_a_disk_that_takes_no_more(python):
    code = """if True:
        import errno, os, resource, lamport_core

        def fails(call, *arguments):
            try:
                call(*arguments)
            except OSError as error:
                return errno.errorcode[error.errno], os.path.basename(error.filename)

        clock = lamport_core.FileClock("old", 7)
        clock.tick()
        usual = resource.getrlimit(resource.RLIMIT_FSIZE)
        resource.setrlimit(resource.RLIMIT_FSIZE, (5000, usual[1]))
        print(*fails(lamport_core.FileClock, "new", 7), os.listdir())
        print(*fails(clock.recv, 10**6), *fails(clock.tick_many, 10**6), clock.tick())
        resource.setrlimit(resource.RLIMIT_FSIZE, usual)
        print(clock.recv(10**6))
    """
    assert python("-c", code) == "EFBIG new ['old']\nEFBIG old EFBIG old 2@7\n1000001@7\n"


@needs_unix
def test_a_read_only_folder(python):
    code = """if True:
        import os, tempfile, lamport_core
        lamport_core.FileClock("other", 7)  # loads modules that the other user may not read
        with tempfile.TemporaryDirectory() as folder:
            os.chmod(folder, 0o555)
            user = os.geteuid()
            os.seteuid(user or 65534)  # root may write anywhere
            try:
                lamport_core.FileClock(os.path.join(folder, "clock"), 7)
            except PermissionError as error:
                print(os.path.basename(error.filename), os.listdir(folder))
            os.seteuid(user)
    """
    assert python("-c", code) == "clock []\n"


@needs_fork
def test_four_gunicorn_workers_repeat_no_stamp(python):
    assert python(ROOT / "examples" / "workers.py").splitlines() == [
        "without --preload: 4 workers, 0 repeated stamps",
        "with --preload: 4 workers, 0 repeated stamps",
    ]
