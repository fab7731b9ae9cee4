"""Unsigned integers in 7 bits a byte, lowest first. Only the shortest form is read."""


def write(value: int, out: bytearray) -> None:
    while value > 0x7F:
        out.append(value & 0x7F | 0x80)
        value >>= 7
    out.append(value)


def read(data: bytes, highest: int) -> tuple[int, int]:
    """The value and the number of bytes used, which is 0 for bad input."""
    value = 0
    for at, byte in enumerate(data):
        value |= (byte & 0x7F) << 7 * at
        if byte < 0x80:
            return value, at + 1 if value <= highest and (byte or at == 0) else 0
    return 0, 0
