"""One member's connection: it keeps its order, has a speed, and can go dark or be reset."""

OVERHEAD_BYTES = 60


class Direction:
    def __init__(self, connection):
        self._connection, self._world = connection, connection.world
        self.bytes_per_s, self.extra_delay_s = 1e9, 0
        self.reset()

    def reset(self):
        self.free_at = self._last_arrival = 0
        self.transfers = []  # (start, end) of messages that take long

    def send(self, size, arrive, *arguments):
        world, connection = self._world, self._connection
        if not connection.is_up:
            return
        start = max(world.now, self.free_at)
        self.free_at = start + (size + OVERHEAD_BYTES) / self.bytes_per_s
        if self.free_at - start > 0.1:
            self.transfers.append((start, self.free_at))
        arrival = self.free_at + connection.delay_s + self.extra_delay_s
        self._last_arrival = max(self._last_arrival, arrival)
        world.at(self._last_arrival, connection.arrive, connection.number, arrive, arguments)

    def is_transferring(self):
        now = self._world.now
        while self.transfers and self.transfers[0][1] < now:
            del self.transfers[0]
        return bool(self.transfers) and self.transfers[0][0] < now


class Connection:
    def __init__(self, world, on_reconnected):
        self.world, self._on_reconnected = world, on_reconnected
        self.delay_s = world.rng.choice([0.0002, 0.002, 0.02])
        self.up, self.down = Direction(self), Direction(self)
        self.is_up, self.number = True, 0
        self._held = None  # what has arrived while it is dark

    def arrive(self, number, action, arguments):
        if number != self.number:
            return
        if self._held is None:
            action(*arguments)
        else:
            self._held.append((number, action, arguments))

    def is_transferring(self):
        if self._held is not None or not (self.up.transfers or self.down.transfers):
            return False
        return self.up.is_transferring() or self.down.is_transferring()

    def go_dark(self, seconds):
        if self._held is None:
            self._held = []
            self.world.after(seconds, self._come_back)

    def reset(self, down_s):
        """All that is on its way is lost."""
        self.is_up, self.number = False, self.number + 1
        self.up.reset()
        self.down.reset()
        self.world.after(down_s, self._reconnect, self.number)

    def drop_replies(self):
        """They were lost beyond the server that it is connected to."""
        self.number, self.down.extra_delay_s = self.number + 1, 0
        self.down.reset()

    def _come_back(self):
        held, self._held = self._held, None
        for item in held:
            self.arrive(*item)

    def _reconnect(self, number):
        if number == self.number:
            self.is_up = True
            self._on_reconnected()
