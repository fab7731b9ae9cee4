"""The server is far away, out of reach, or refuses."""

from lamport_core import UnavailableError
from lamport_core.protocols._stream.exchange import reader
from lamport_core.protocols._stream.exchange.server import Append, Refusal


def leaving_in_an_outage(run):
    """A member that is in no hurry waits until its messages are stored."""
    (process,) = run.join(0)
    run.jetstream.outage = run.rng.choice(["silent", "no responders", "no leader"])
    process.broadcast(is_awaited=False)
    process.leave()
    run.world.run_for(6 * run.rng.random())
    run.jetstream.outage = None
    run.wait(lambda: process.has_left, 3, "leaving")


def large_message(run):
    """A message that takes longer than timeout_s is stored once, and arrives."""
    world, seconds, size = run.world, run.rng.uniform(1, 5), 50_000
    (sender,) = run.join(0, timeout_s=2, deliver=False)
    sender.connection.up.bytes_per_s = size / seconds
    sender.broadcast(size=size)
    run.wait(lambda: not sender.awaited or sender.failure, seconds + 0.5, "sending")
    sender.leave()
    joiner = run.start(1, timeout_s=2)
    joiner.connection.down.bytes_per_s = size / seconds
    run.wait(lambda: joiner.is_open or joiner.failure, seconds + 1.5, "joining")
    run.settle(2 * seconds + 2)
    world.check(not run.jetstream.truth.copies, "a record was sent again, though none was lost")
    run.expect_failures_only()


def record_as_large_as_a_pull(run):
    """The server ends that pull without a word."""
    (process,) = run.join(0)
    run.jetstream.uncounted_bytes = is_miscounted = run.world.chance(0.5)
    run.jetstream.receive(process, 0, Append(bytes(2 * reader.FIRST_PULL_BYTES)))
    process.broadcast()
    run.wait(lambda: is_miscounted or not process.awaited, 1, "reading on")
    run.settle(20)
    run.expect_failures_only()


def lasting_outage(run):
    """Every call ends within timeout_s, and a hurried leave within about a second."""
    world, rng, jetstream = run.world, run.rng, run.jetstream
    hurried, patient, idle = run.join(0, 1, 2, timeout_s=3)
    fault = rng.choice(["silent", "no responders", "no leader", "dark", "down"])
    for process in run.running:
        if fault == "dark":
            process.connection.go_dark(100)
        elif fault == "down":
            process.connection.reset(100)
    if fault not in ("dark", "down"):
        jetstream.outage = fault
        jetstream.lose_consumers() if world.chance(0.5) else idle.lock("a")
    hurried.broadcast()
    patient.broadcast()
    world.run_for(0.3 * rng.random())
    hurried.leave(hurried=True)
    patient.leave()
    run.wait(lambda: hurried.has_left, 1, "a hurried leave")
    run.expect_failure([patient, idle], "unavailable for timeout_s", 4.5)
    world.check(isinstance(idle.error, UnavailableError), "an outage was another kind of error")


def two_outages(run):
    """Each is shorter than timeout_s, and a member may have no time to store a record between."""
    (process,) = run.join(0, timeout_s=6)
    run.jetstream.outage = "silent"
    process.broadcast()
    run.restart_server(0.1)
    run.world.run_for(4 + 0.5 * run.rng.random())
    run.jetstream.outage = None
    run.wait(lambda: not process.member.is_stream_silent, 1, "reaching the stream")
    process.connection.reset(3)
    run.settle(10)
    run.expect_failures_only()


def flapping_link(run):
    """A connection that is reset before each message gets through is an outage."""
    (process,) = run.join(0, timeout_s=3)
    process.connection.up.bytes_per_s = 10_000
    process.broadcast(size=20_000)
    for second in range(1, 9):
        run.world.after(second, process.connection.reset, 0.1)
    run.expect_failure([process], "unavailable for timeout_s", 6)


def final_refusal(run):
    """A refusal that waiting cannot cure ends the call at once."""
    if run.world.chance(0.5):
        run.jetstream.refusal = Refusal(10113, "account requires a stream config to have max bytes")
        run.expect_failure([run.start(0)], "max_bytes=", 1.5)
    else:
        (process,) = run.join(0)
        run.jetstream.refusal = Refusal(10002, "resource limits exceeded for account")
        process.broadcast()
        run.expect_failure([process], "Free some space", 3)


def second_stream(run):
    """A stream in another domain stores our subjects too."""
    world, jetstream = run.world, run.jetstream
    if world.chance(0.5):
        jetstream.other_domain = "hub"
        run.expect_failure([run.start(0)], "domain=", 3)
        world.check(not jetstream.exists, "a second stream was created")
    else:
        (process,) = run.join(0)
        jetstream.other_domain = run.rng.choice(["hub", ""])
        jetstream.other_is_as_long = world.chance(0.5)
        process.broadcast()
        run.expect_failure([process], "domain=", 1)
