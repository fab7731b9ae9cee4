"""Each scenario brings faults, then ends them, and says what must have happened by when."""

from contextlib import ExitStack
from inspect import getmembers, isfunction
from unittest.mock import patch

from lamport_core.protocols._stream.exchange import outbox, reader
from lamport_core.protocols._stream.history import batch_reader, deliveries
from lamport_core.protocols._stream.session import nodes
from lamport_core.protocols._stream.state import stream_state

from ..run import Run
from ..world import Violation, World
from . import leases, links, losses, upkeep
from .random_faults import disasters, storm

OTHERS = [
    scenario
    for module in (leases, links, losses, upkeep)
    for _, scenario in getmembers(module, isfunction)
    if scenario.__module__ == module.__name__
]


def scenario_of(seed):
    """Half of the seeds are storms, and one in six is a run of disasters."""
    if seed % 3 == 0:
        return OTHERS[seed // 3 % len(OTHERS)]
    return disasters if seed % 6 == 1 else storm


def simulate(seed, verbose=False):
    """Returns a count of what happened, or raises Violation."""
    world = World(seed, verbose)
    rng, scenario = world.rng, scenario_of(seed)
    # Small limits, so that a short run meets them all.
    limits = [
        (
            stream_state,
            "MIN_RECORD_BYTES",
            stream_state.CHECKPOINT_EVERY_BYTES // rng.choice([6, 16]),
        ),
        (deliveries, "CACHE_BYTES", rng.choice([0, 2000, 10**6])),
        (deliveries, "READ_AHEAD_BYTES", rng.choice([1000, 10**6])),
        (
            stream_state,
            "CLEAN_EVERY_BYTES",
            2000
            if scenario in (upkeep.cleaning, upkeep.slow_leaver)
            else rng.choice([2000, 10**6]),
        ),
        (batch_reader, "FETCH_AHEAD_BYTES", rng.choice([1000, 10**6])),
        (reader, "FIRST_PULL_BYTES", 997),
        (reader, "PULL_BYTES", rng.choice([997, 4000])),
        (outbox, "WINDOW_BYTES", 6000),
        (nodes, "SPARE_SILENT_NODES", rng.choice([1, 1, nodes.SPARE_SILENT_NODES])),
    ]
    with ExitStack() as stack:
        for limit in limits:
            stack.enter_context(patch.object(*limit))
        try:
            scenario(Run(world))
        except Exception as error:
            raise Violation(f"seed {seed} ({scenario.__name__}): {error}") from error
    world.seen[scenario.__name__] += 1
    return world.seen
