"""`lamport lock`, with real processes, signals and terminals."""

import os
import signal
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest
from support.helpers import import_or_skip
from support.proxy import Proxy
from support.servers import free_port
from support.streams import HANG_S

from lamport_core import GroupError, LockLostError, Stamp
from lamport_core.group import BlockingGroup, NatsGroup

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")

# It has a child, and a daemon that has left its session. None of the three heeds SIGTERM.
STUBBORN = """
trap '' TERM
sleep 100 >/dev/null &
echo $PPID $$ $! $(setsid sh -c 'sleep 100 >/dev/null & echo $!')
wait
"""
PIPES = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


@pytest.fixture
def lock(nats_url, name, tmp_path):
    def start(*command, options=(), url=nats_url, **more):
        words = ["lock", "job", "--nats", url, "--group", name, *options, "--", *command]
        more = {**PIPES, "text": True, "start_new_session": True, "cwd": tmp_path, **more}
        process = subprocess.Popen([sys.executable, "-m", "lamport_core", *words], **more)
        stack.enter_context(process)
        stack.callback(process.kill)
        return process

    with ExitStack() as stack:
        yield start


@pytest.fixture
def group(nats_url, name):
    with BlockingGroup(NatsGroup(None, nats_url, name, deliver=False)) as member:
        yield member


def finish(process, text=None):
    output, errors = process.communicate(text, timeout=HANG_S)
    return process.returncode, output, errors


def state_of(process_id):
    with suppress(FileNotFoundError, ProcessLookupError):
        return Path(f"/proc/{process_id}/stat").read_text().rpartition(")")[2].split()[0]
    return "Z"


def wait_for_state(process_id, state):
    deadline = time.monotonic() + HANG_S
    while state_of(process_id) != state:
        assert time.monotonic() < deadline
        time.sleep(0.01)


def test_the_command_gets_its_token_arguments_and_files_and_gives_its_status(lock, group):
    with group.lock("job") as before:
        pass
    reading, writing = os.pipe()
    os.write(writing, b"from a file")
    os.close(writing)
    script = f'echo $LAMPORT_TOKEN; cat - /dev/fd/{reading}; printf "|%s" "$@"; exit 3'
    arguments = "--", "--wait", "a b", "$HOME"
    process = lock("sh", "-c", script, "sh", *arguments, pass_fds=[reading])
    os.close(reading)
    status, output, errors = finish(process, "typed, ")
    token, rest = output.splitlines()
    assert (status, rest, errors) == (3, "typed, from a file|--|--wait|a b|$HOME", "")
    with group.lock("job", wait_s=0) as after:
        assert before < Stamp.parse(token) < after


def test_a_plain_script_runs_in_exactly_the_environment_that_cron_gave(lock, tmp_path):
    (tmp_path / "job").write_text("echo ${LC_CTYPE-unset} $MAILTO")
    (tmp_path / "job").chmod(0o755)
    assert finish(lock("./job", env={"MAILTO": "ops"})) == (0, "unset ops\n", "")


def test_the_status_does_not_depend_on_standard_error(lock, group):
    with group.lock("job"):
        process = lock("true", options=["--wait", "0"])
        process.stderr.close()
        assert process.wait(HANG_S) == 75


def test_commands_take_turns(lock, tmp_path):
    script = "echo $LAMPORT_TOKEN >> log; sleep 0.1; echo $LAMPORT_TOKEN >> log"
    processes = [lock("sh", "-c", script) for _ in range(3)]
    assert list(map(finish, processes)) == [(0, "", "")] * 3
    tokens = list(map(Stamp.parse, (tmp_path / "log").read_text().split()))
    assert (tokens, len(set(tokens))) == (sorted(tokens), 3)


def test_a_lock_that_is_not_got_runs_nothing_and_the_status_says_why(lock, group):
    nowhere = f"nats://127.0.0.1:{free_port()}"
    with group.lock("job") as token:
        held = lock("echo", "ran", options=["--wait", "0"])
        no_server = lock(
            "echo", "ran", options=["--wait=0", "--lease=1", "--busy-status=0"], url=nowhere
        )
        message = "lamport: did not get the lock 'job' within --wait 0: another holds it: "
        message += f"node {group.node}, with token {token}\n"
        quiet = lock("echo", "ran", options=["--wait", "0", "--busy-status", "0"])
        assert finish(held) == (75, "", message)
        assert finish(quiet) == (0, "", "")
    status, output, errors = finish(no_server)
    assert (status, output) == (69, "")
    assert errors.startswith(f"lamport: cannot connect to NATS at {nowhere}")


def test_a_waiter_joins_again_when_the_server_has_lost_its_place(lock, nats_servers, name):
    with nats_servers(1) as servers:
        url = servers.urls[0]
        with BlockingGroup(NatsGroup(None, url, name, deliver=False, lease_s=1)) as holder:
            with suppress(LockLostError), holder.lock("job"):
                time.sleep(0.05)  # for the server to write its files
                sizes = servers.block_sizes(0)
                waiter = lock("echo", "ran", options=["--lease", "1"], url=url)
                while len(holder.locks()) < 2:
                    time.sleep(0.05)
                time.sleep(0.2)
                servers.power_cut(0, sizes)
                servers.start(0)
            with pytest.raises(GroupError, match="lost writes"):
                holder.locks()
        assert finish(waiter) == (0, "ran\n", "")


def test_commands_that_cannot_run_and_wrong_options(lock):
    cases = [
        (lock("no-such-command"), 127, "cannot run 'no-such-command': No such file"),
        (lock("/dev/null"), 126, "cannot run '/dev/null': Permission denied"),
        (lock("true", options=["--wait", "5m"]), 2, "expected seconds, from 0"),
        (lock("true", options=["--group", "a.b"]), 2, "ASCII letters, digits"),
        (lock(), 2, "COMMAND"),
        (lock("true", env={**os.environ, "NATS_CREDS": "gone"}), 2, "NATS_CREDS is gone"),
        (lock("true", env={**os.environ, "NATS_CREDS": __file__}), 2, "not a whole .creds file"),
        (lock("true", url="nats://user:a,b@127.0.0.1:1"), 2, "given apart from the URL"),
    ]
    for process, status, message in cases:
        result = finish(process)
        assert result[:2] == (status, "")
        assert message in result[2]


def test_signals_are_passed_on(lock):
    script = "trap 'echo usr1' USR1; trap 'echo int' INT; echo ready; while :; do sleep 0.02; done"
    process = lock("sh", "-c", script)
    assert process.stdout.readline() == "ready\n"
    for number, answer in (signal.SIGUSR1, "usr1\n"), (signal.SIGINT, "int\n"):
        process.send_signal(number)
        assert process.stdout.readline() == answer
    process.terminate()
    assert finish(process) == (128 + signal.SIGTERM, "", "")


def test_it_dies_of_ctrl_c_if_the_command_does(lock):
    process = lock("sh", "-c", "echo ready; exec sleep 100")
    assert process.stdout.readline() == "ready\n"
    process.send_signal(signal.SIGINT)
    assert finish(process) == (-signal.SIGINT, "", "")


@pytest.mark.parametrize(
    ("login", "user", "password"),
    [('user: ops, password: "a/b,c#"', "ops", "a/b,c#"), ('token: "a/b,c#"', "a/b,c#", "")],
    ids=["password", "token"],
)
def test_a_login_that_no_url_can_hold(lock, nats_servers, login, user, password):
    with nats_servers(1, f"authorization {{{login}}}") as servers:
        environment = {**os.environ, "NATS_USER": user, "NATS_PASSWORD": password}
        assert finish(
            lock("true", options=["--lease", "1"], url=servers.urls[0], env=environment)
        ) == (0, "", "")


def test_a_signal_ends_the_wait_and_withdraws_the_request(lock, group):
    with group.lock("job"):
        process = lock("echo", "ran", options=["--lease", "100"])
        while len(group.members()) < 2:
            assert process.poll() is None
            time.sleep(0.05)
        process.terminate()
        assert finish(process) == (128 + signal.SIGTERM, "", "")
    with group.lock("job", wait_s=HANG_S):
        pass


@pytest.mark.parametrize("step", ["time.sleep(0.3)", "os.setpgid(0, 0)"])
def test_on_a_terminal_the_command_can_prompt_and_gets_ctrl_c_once(lock, step):
    """Also if it moves to a process group of its own, as `timeout` does."""
    script = f"""if True:
        import os, signal, time
        presses = []
        signal.signal(signal.SIGINT, lambda *_: presses.append(1))
        line = open("/dev/tty").readline().strip()
        {step}
        print(line, flush=True)
        while not presses:
            time.sleep(0.01)
        time.sleep(0.3)
        print(len(presses))
    """
    keyboard, terminal = os.openpty()
    with open(keyboard, "wb", buffering=0) as keys, open(terminal):
        path = os.ttyname(terminal)
        process = lock(sys.executable, "-c", script, preexec_fn=lambda: os.open(path, os.O_RDWR))
        keys.write(b"secret\n")
        assert process.stdout.readline() == "secret\n"
        keys.write(b"\x03")
        assert finish(process) == (0, "1\n", "")


def test_what_the_command_leaves_running_is_ended_before_the_release(lock, group):
    process = lock("sh", "-c", "(sleep 0.1; echo flushed) & setsid sleep 100 & echo $!")
    daemon = process.stdout.readline().strip()
    with group.lock("job", wait_s=HANG_S):
        assert state_of(daemon) == "Z"
    assert process.stdout.readline() == "flushed\n"
    message = "lamport: ending the processes that the command left running\n"
    assert finish(process) == (0, "", message)


@pytest.mark.parametrize(
    ("fault", "status"),
    [
        ("kill -9", -9),
        pytest.param("kill -9 of the job", -9, marks=pytest.mark.slow),
        ("kill -9 of the guard", 137),
        ("freeze", 75),
        pytest.param("dark link", 75, marks=pytest.mark.slow),
        pytest.param("dark link and frozen guard", 75, marks=pytest.mark.slow),
    ],
)
def test_the_command_and_its_children_end_before_the_lock_passes_on(
    lock, group, nats_url, fault, status
):
    with Proxy(int(nats_url.rpartition(":")[2])) as proxy:
        process = lock("sh", "-c", STUBBORN, options=["--lease", "2"], url=proxy.url)
        guard, *processes = map(int, process.stdout.readline().split())
        assert [state_of(it) in "RSD" for it in processes] == [True] * 3
        match fault:
            case "kill -9":
                process.kill()
            case "kill -9 of the job":
                os.killpg(process.pid, signal.SIGKILL)
            case "kill -9 of the guard":
                os.kill(guard, signal.SIGKILL)
            case "freeze":
                process.send_signal(signal.SIGSTOP)
            case "dark link and frozen guard":
                os.kill(guard, signal.SIGSTOP)
        proxy.dark = "dark" in fault
        with group.lock("job", wait_s=HANG_S):
            assert list(map(state_of, processes)) == ["Z"] * 3
        proxy.dark = False
        process.send_signal(signal.SIGCONT)
        assert finish(process)[0] == status


def test_a_short_freeze_only_pauses_the_command(lock):
    process = lock("sh", "-c", "echo $$; read line; echo $line", options=["--lease", "6"])
    command = int(process.stdout.readline())
    process.send_signal(signal.SIGSTOP)
    wait_for_state(command, "T")
    process.send_signal(signal.SIGCONT)
    assert finish(process, "done\n") == (0, "done\n", "")


def test_a_server_that_wants_a_client_certificate(lock, nats_servers, tmp_path):
    authority = import_or_skip("trustme").CA()
    authority.cert_pem.write_to_path(ca := tmp_path / "ca.pem")
    certificate = authority.issue_cert("127.0.0.1")
    certificate.private_key_and_cert_chain_pem.write_to_path(pem := tmp_path / "own.pem")
    config = f'tls {{cert_file: "{pem}", key_file: "{pem}", ca_file: "{ca}", verify: true}}'
    files = {"NATS_CA": str(ca), "NATS_CERT": str(pem), "NATS_KEY": str(pem)}
    with nats_servers(1, config) as servers:
        process = lock(
            "echo",
            "ran",
            options=["--lease", "1"],
            url=servers.urls[0],
            env={**os.environ, **files},
        )
        assert finish(process) == (0, "ran\n", "")
