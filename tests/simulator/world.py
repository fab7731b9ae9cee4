"""Virtual time, and the one source of chance."""

import heapq
import random
from collections import Counter
from itertools import count


class Violation(AssertionError):
    """A promise was broken."""


class World:
    def __init__(self, seed, verbose=False):
        self.rng, self.now, self.verbose = random.Random(seed), 0.0, verbose
        self.seen = Counter()  # what happened, to show that the seeds reach their subject
        self._queue, self._order = [], count()

    def at(self, time, action, *arguments):
        heapq.heappush(self._queue, (time, next(self._order), action, arguments))

    def after(self, delay_s, action, *arguments):
        self.at(self.now + delay_s, action, *arguments)

    def run_for(self, seconds):
        end, queue = self.now + seconds, self._queue
        while queue and queue[0][0] <= end:
            self.now, _, action, arguments = heapq.heappop(queue)
            action(*arguments)
        self.now = end

    def run_until(self, condition, limit_s, what):
        end = self.now + limit_s
        while not condition():
            self.check(self.now < end, f"{what} took more than {limit_s:.1f} s")
            self.run_for(0.05)

    def chance(self, probability):
        return self.rng.random() < probability

    def note(self, what, *details):
        self.seen[what] += 1
        if self.verbose:
            print(f"{self.now:8.3f} {what}", *details)

    def check(self, condition, problem):
        if not condition:
            raise Violation(f"at {self.now:.3f} s: {problem}")
