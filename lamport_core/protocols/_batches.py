"""Encodes a batch of stamped payloads, for both the mesh and NATS.

A batch is a count, then all the sizes, all the stamps and all the payloads. Keeping each kind
together lets most of the loops run in C.
"""

import struct
from collections.abc import Sequence
from io import BytesIO

from .._backend import Stamp
from ..errors import DecodeError

MESSAGE_OVERHEAD_BYTES = 128  # the memory that a queued message takes beyond its payload


def pack_batch(stamps: Sequence[Stamp], payloads: Sequence[bytes]) -> bytes:
    sizes = struct.pack(f"<{len(payloads) + 1}I", len(payloads), *map(len, payloads))
    return b"".join([sizes, *map(Stamp.to_varint, stamps), *payloads])


def unpack_batch(data: bytes, offset: int) -> tuple[list[Stamp], list[bytes]]:
    """Read the batch that fills `data` from `offset` on."""
    count = int.from_bytes(data[offset : offset + 4], "little")
    if offset + 4 + 6 * count > len(data):
        raise DecodeError(f"a batch of {count} messages is cut short")
    sizes = struct.unpack_from(f"<{count}I", data, offset + 4)
    offset += 4 + 4 * count
    stamps, read_stamp = [], Stamp.read_varint
    for _ in sizes:
        stamp, offset = read_stamp(data, offset)
        stamps.append(stamp)
    if offset + sum(sizes) != len(data):
        raise DecodeError("the sizes in a batch do not add up to its length")
    source = BytesIO(data)
    source.seek(offset)
    return stamps, list(map(source.read, sizes))
