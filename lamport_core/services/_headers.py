"""The Lamport-Stamp header, in mappings and in lists of pairs."""

from collections.abc import MutableSequence
from typing import Any, TypeVar, overload

from .._backend import HybridStamp, Stamp
from .._common import checks, hybrid
from ..errors import DecodeError
from ._accepted import AnyStamp, StampT, stamp_text

NAME = "Lamport-Stamp"

_Headers = TypeVar("_Headers")


def _is_stamp_header(name: object) -> bool:
    if isinstance(name, str):  # HTTP_LAMPORT_STAMP is its name in a WSGI environ
        return name.lower() == "lamport-stamp" or name == "HTTP_LAMPORT_STAMP"
    return isinstance(name, bytes) and name.lower() == b"lamport-stamp"


def _pairs(headers: Any) -> list[tuple[Any, Any]]:
    try:
        pairs = headers.items() if hasattr(headers, "items") else headers
        return [(name, value) for name, value in pairs]
    except (TypeError, ValueError):
        raise checks.wrong_type("headers", "a mapping or a list of pairs", headers) from None


def writable_pairs(headers: Any) -> list[tuple[Any, Any]]:
    pairs = _pairs(headers)
    if not hasattr(headers, "__setitem__"):
        raise checks.wrong_type("headers", "a mapping or list that can be changed", headers)
    return pairs


def inject(headers: _Headers, stamp: AnyStamp, *, as_bytes: bool = False) -> _Headers:
    """Put `stamp` in a mapping or a list of pairs, in place of any earlier one. Returns `headers`.

    The name and the value are each str or bytes, to match the first existing header.
    `as_bytes` makes the value bytes in any case, as Kafka needs.
    """
    set_header(stamp_text(stamp), headers, writable_pairs(headers), as_bytes=as_bytes)
    return headers


def set_header(text: str, target: Any, pairs: list[tuple[Any, Any]], *, as_bytes: bool) -> None:
    """Set the header in `target`. `pairs` is the result of `writable_pairs(target)`."""
    first_name, first_value = pairs[0] if pairs else ("", "")
    value = text.encode() if as_bytes or isinstance(first_value, bytes) else text
    name = NAME if isinstance(target, dict) else NAME.lower()  # gRPC and ASGI refuse upper case
    key = name.encode() if isinstance(first_name, bytes) else name
    if isinstance(target, MutableSequence):
        target[:] = [*(pair for pair in target if not _is_stamp_header(pair[0])), (key, value)]
    else:
        for old in {name for name, _ in pairs if _is_stamp_header(name)}:
            if old in target:
                del target[old]
        target[key] = value


@overload
def extract(headers: object) -> Stamp | None: ...
@overload
def extract(headers: object, *, kind: type[StampT]) -> StampT | None: ...
def extract(headers: object, *, kind: type[Any] = Stamp) -> Any:
    """The stamp in a mapping or a list of pairs, or None. A bad one raises DecodeError.

    The name may be in any letter case. If there are several stamps, returns the highest.
    `kind` is Stamp or HybridStamp, and a stamp of the other kind is a bad one.
    """
    if kind not in checks.stamp_types and kind not in hybrid.stamp_types:
        raise TypeError(f"kind must be the class Stamp or HybridStamp, got {kind!r}")
    other = "HybridStamp" if kind in checks.stamp_types else "Stamp"
    return read_header(headers, kind, f", or read it with extract(kind={other})")


def raw_stamps(headers: object) -> list[Any]:
    """The header's values as they came."""
    return [value for name, value in _pairs(headers) if _is_stamp_header(name)]


def stamp_texts(headers: object) -> list[bytes]:
    """The text of each stamp in the header."""
    texts: list[bytes] = []
    for name, values in _pairs(() if headers is None else headers):
        if _is_stamp_header(name) and values is not None:
            for value in values if isinstance(values, list | tuple) else [values]:
                texts += checks.text(value).split(b",")
    return texts


def read_header(headers: object, kind: type[AnyStamp] | None, way_out: str = "") -> Any:
    """Without a kind, the first stamp in the header decides it.

    `way_out` adds to the advice for a stamp of the other kind.
    """
    if not (texts := stamp_texts(headers)):
        return None
    kind = kind or (HybridStamp if b":" in texts[0] else Stamp)
    return max([_parse(text, kind, way_out) for text in texts])


def _parse(text: bytes, kind: type[AnyStamp], way_out: str) -> Any:
    try:
        return kind.parse(text)
    except DecodeError as error:
        other = HybridStamp if kind in checks.stamp_types else Stamp
        try:
            stamp = other.parse(text)
        except DecodeError:
            raise error from None
    raise DecodeError(
        f"expected a {kind.__name__}, got the {other.__name__} {stamp}. Give services that call "
        f"each other one kind of clock{way_out}."
    )
