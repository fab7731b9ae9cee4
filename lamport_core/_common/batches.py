"""What recv_many accepts, for both backends."""

from __future__ import annotations

import sys
from itertools import islice
from operator import length_hint

from . import checks, hybrid, vectors

TYPE_CHECKING = False
if TYPE_CHECKING:
    from typing import Any

MAX_BATCH = 2**28  # times in one call; the array returned for that many takes 2 GiB

_COLUMN_LIBRARIES = "pyarrow", "pandas", "polars"

# A buffer's format -> (signed, in the opposite byte order to this machine's)
INTEGER_FORMATS = {
    f"{order}{code}".encode(): (
        code.islower(),
        order in ((">", "!") if sys.byteorder == "little" else ("<",)),
    )
    for order in ("", "@", "^", "=", "<", ">", "!")
    for code in "bBhHiIlLqQnN?"
}


def too_many() -> ValueError:
    return ValueError(f"times holds more than the limit of {MAX_BATCH} for one batch. Split it.")


def unwrap_column(times: Any) -> Any:
    """The NumPy array behind a column of Arrow, pandas or Polars. Anything else is unchanged."""
    # Another class's array need not hold the values that iterating over it gives.
    library = str(type(times).__module__).partition(".")[0]
    if library not in _COLUMN_LIBRARIES or not hasattr(type(times), "__array__"):
        return times
    try:
        array = (_without_dictionary(times) if library == "pyarrow" else times).__array__()
    except Exception:  # such as where NumPy is not installed; the items can still be read
        return times
    # Iterating over a pandas table would give its column labels, so it must not get that far.
    if array.dtype.kind in "iu" or array.ndim != 1:
        return array
    # All three libraries turn integers with a null into floats with a NaN.
    if array.dtype.kind == "f" and (nulls := array != array).any():
        raise TypeError(f"times[{nulls.argmax()}] is null. Drop or fill the column's nulls first.")
    return times


def _without_dictionary(column: Any) -> Any:
    """Arrow converts a null in a chunked dictionary column to the dictionary's last value."""
    return column.cast(column.type.value_type) if hasattr(column.type, "index_type") else column


def items(times: Any) -> tuple[Any, ...]:
    """A snapshot of an argument that is not a one-dimensional buffer of integers."""
    stamp_types = *checks.stamp_types, *hybrid.stamp_types, *vectors.stamp_types
    if isinstance(times, bytes | bytearray) or type(times) in stamp_types:
        # These iterate as integers, but a stamp's node and its encoded bytes are not times.
        hint = " Give one stamp to recv, and decode bytes first."
        raise checks.wrong_type("times", "a collection of times", times, hint)
    try:
        iterator = iter(times)
    except (TypeError, NotImplementedError):  # a multi-dimensional memoryview raises the latter
        raise checks.wrong_type("times", "a flat buffer or iterable of times", times) from None
    try:
        expected = length_hint(times)
    except OverflowError:
        raise too_many() from None
    if expected <= MAX_BATCH:
        snapshot = tuple(times if type(times) in (list, tuple) else islice(iterator, MAX_BATCH + 1))
        if len(snapshot) <= MAX_BATCH:
            return snapshot
    raise too_many()


def time_at(index: int, value: object) -> int:
    return checks.time_of(value, f"times[{index}]")
