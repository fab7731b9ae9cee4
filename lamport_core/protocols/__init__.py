"""Total-order broadcast and mutual exclusion as state machines, for any transport.

They do no I/O and read no time: give them what arrives, and send what `outgoing()` returns.
"""

from ._broadcast import Broadcast, Packet
from ._mutex import LamportMutex, MutexMessage, RicartAgrawalaMutex

__all__ = ["Broadcast", "LamportMutex", "MutexMessage", "Packet", "RicartAgrawalaMutex"]
