"""Total-order broadcast and distributed locks for asyncio, over sockets or NATS JetStream."""

from ._group import Group, Status
from ._mesh.group import MeshGroup
from ._nats.group import NatsGroup
from ._replica import Replica

__all__ = ["Group", "MeshGroup", "NatsGroup", "Replica", "Status"]
