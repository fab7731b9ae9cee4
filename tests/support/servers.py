"""Ports and real NATS servers on loopback, for the tests and the benchmarks."""

import atexit
import functools
import json
import os
import re
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from contextlib import suppress

NATS_SERVER = (
    os.environ.get("LAMPORT_NATS_SERVER")
    or shutil.which("nats-server")
    or shutil.which("nats-server", path="/usr/sbin")
)
# Groups refuse a replicated stream on an older server, so clusters may need another program.
OLDEST_FOR_CLUSTERS = 2, 10, 23
CLUSTER_SERVER = os.environ.get("LAMPORT_NATS_CLUSTER_SERVER") or NATS_SERVER


def _listeners(ports):
    for port in ports:
        try:
            listener = socket.create_server(("127.0.0.1", port))
        except OSError:
            continue
        yield port, listener


def _free_ports():
    """From below the range for outgoing connections, which could take one before it is used.

    A process claims a block by holding its first port, so that runs side by side never collide.
    """
    for first, claim in _listeners(range(15_000, 32_000, 1000)):
        atexit.register(claim.close)
        for port, probe in _listeners(range(first + 1, first + 1000)):
            probe.close()
            yield port


free_port = _free_ports().__next__


def addresses(count):
    return {node: f"127.0.0.1:{free_port()}" for node in range(count)}


@functools.cache
def server_version(program=NATS_SERVER):
    """Such as (2, 10, 27)."""
    text = subprocess.check_output([program, "--version"], text=True)
    return tuple(map(int, re.search(r"(\d+)\.(\d+)\.(\d+)", text).groups()))


def why_no_cluster():
    """None if there is a server that groups accept as a cluster."""
    if CLUSTER_SERVER and server_version(CLUSTER_SERVER) >= OLDEST_FOR_CLUSTERS:
        return None
    return (
        "a cluster needs nats-server 2.10.23 or later. Name one in LAMPORT_NATS_CLUSTER_SERVER. "
        "On Debian, `.ci/fetch-nats-server trixie FOLDER` gets one."
    )


class NatsServers:
    """One server, or a cluster. Each is named by its number.

    `config` goes at the top level of each server's file, and `jetstream` inside that block.
    With `advertise=False` clients do not learn the servers' own ports, so they cannot go round
    a proxy when they reconnect.

    `power_cut`, `restore_store` and `lose_store` kill the server if it runs, and leave it down.
    """

    def __init__(self, folder, count, config="", *, jetstream="", advertise=True, program=None):
        self.program = program or (CLUSTER_SERVER if count > 1 else NATS_SERVER)
        self.stores = [folder / str(number) for number in range(count)]
        self.ports, routes = ([free_port() for _ in range(count)] for _ in range(2))
        self.urls = [f"nats://127.0.0.1:{port}" for port in self.ports]
        self.files, self.processes = [folder / f"{n}.conf" for n in range(count)], {}
        for number, file in enumerate(self.files):
            lines = [
                f'server_name: "{number}"',
                f'listen: "127.0.0.1:{self.ports[number]}"',
                config,
                "jetstream {",
                f"store_dir: {json.dumps(str(self.stores[number]))}",
                jetstream,
                "}",
            ]
            if count > 1:
                lines += [
                    "cluster {",
                    "name: c",
                    f'listen: "127.0.0.1:{routes[number]}"',
                    f"routes: {json.dumps([f'nats://127.0.0.1:{port}' for port in routes])}",
                    f"no_advertise: {json.dumps(not advertise)}",
                    "}",
                ]
            file.write_text("\n".join(lines) + "\n")

    @property
    def version(self):
        return server_version(self.program)

    def start(self, number):
        command = [self.program, "-c", self.files[number], "-l", f"{self.files[number]}.log"]
        self.processes[number] = subprocess.Popen(command)
        for _ in range(600):
            with socket.socket() as probe:
                if not probe.connect_ex(("127.0.0.1", self.ports[number])):
                    return
            time.sleep(0.02)
        raise TimeoutError("nats-server did not start")

    def kill(self, number):
        process = self.processes.pop(number)
        process.kill()
        process.wait()

    def stop(self, number, *, lame_duck=False):
        """Gracefully. A lame duck first gives up what it leads, and then sends its clients away.

        That takes 10 s or more, unless `config` has a shorter `lame_duck_grace_period`.
        """
        process = self.processes[number]
        process.send_signal(signal.SIGUSR2 if lame_duck else signal.SIGTERM)
        process.wait(60)
        del self.processes[number]

    def pause(self, number):
        self.processes[number].send_signal(signal.SIGSTOP)

    def resume(self, number):
        self.processes[number].send_signal(signal.SIGCONT)

    def block_sizes(self, number, stream="*"):
        """For `power_cut`: how much of this stream, or of every stream, is in its files by now."""
        sizes = {}
        for folder in self.stores[number].glob(f"jetstream/*/streams/{stream}/msgs"):
            with suppress(FileNotFoundError):  # the server has just removed a block
                sizes[folder] = {file.name: file.stat().st_size for file in folder.glob("*.blk")}
        return sizes

    def power_cut(self, number, sizes, *, is_length_synced=False):
        """Each stream in `sizes` loses what was added to its newest block file since then.

        A server writes down each stream's length now and then, and when it stops. Version 2.15
        keeps that length, and so leaves a hole in place of the lost records.
        """
        if is_length_synced:
            self.stop(number)
        self._kill_if_running(number)
        for folder, earlier in sizes.items():
            if newest := max(folder.glob("*.blk"), key=lambda file: int(file.stem), default=None):
                os.truncate(newest, min(newest.stat().st_size, earlier.get(newest.name, 0)))

    def copy_store(self, number):
        """For `restore_store`. A server that runs, and is not paused, is frozen meanwhile."""
        store, process = self.stores[number], self.processes.get(number)
        copy = tempfile.mkdtemp(prefix=f"{number}-copy-", dir=store.parent)
        if process:
            self.pause(number)
            os.waitpid(process.pid, os.WUNTRACED)  # until it has stopped
        try:
            return shutil.copytree(store, copy, dirs_exist_ok=True)
        finally:
            if process:
                self.resume(number)

    def restore_store(self, number, copy):
        self.lose_store(number)
        shutil.copytree(copy, self.stores[number])

    def lose_store(self, number):
        self._kill_if_running(number)
        shutil.rmtree(self.stores[number])

    def _kill_if_running(self, number):
        if number in self.processes:
            self.kill(number)

    def __enter__(self):
        try:
            for number in range(len(self.ports)):
                self.start(number)
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        for number in list(self.processes):
            self.kill(number)
