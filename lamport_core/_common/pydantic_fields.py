"""Stamps as pydantic fields. Only pydantic calls these functions, so only then is it imported.

In JSON a stamp is its text, and a vector stamp is an object. In Python a field takes a stamp or
that JSON value, since web frameworks decode a body before they validate it.
"""

from __future__ import annotations

from collections.abc import Mapping

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable
    from typing import Any


def text_schema(cls: Any) -> Any:
    """For Stamp and HybridStamp."""
    from pydantic_core import core_schema

    def read(value: object) -> Any:
        if type(value) is cls:
            return value
        if isinstance(value, str):
            return cls.parse(value)
        if _is_either_twin(value, cls):
            return cls.parse(str(value))
        raise ValueError(f"expected a {cls.__name__} or its text, got {type(value).__name__}")

    return _schema(cls, core_schema.str_schema(), read, str)


def vector_schema(cls: Any) -> Any:
    from pydantic_core import core_schema

    def read(value: object) -> Any:
        if type(value) is cls:
            return value
        if not isinstance(value, Mapping):
            raise ValueError(f"expected a VectorStamp or a mapping, got {type(value).__name__}")
        if any(isinstance(count, bool) for count in value.values()):
            raise ValueError("a count must be an integer, got bool")
        try:
            return cls(value)
        except TypeError as error:  # pydantic would not report it as a fault of the field
            raise ValueError(str(error)) from None

    def write(stamp: Mapping[str | int, int]) -> dict[str, int]:
        return dict(sorted((str(node), count) for node, count in stamp.items()))

    count = core_schema.int_schema(ge=0, strict=True)
    return _schema(cls, core_schema.dict_schema(core_schema.str_schema(), count), read, write)


def _is_either_twin(value: object, cls: type) -> bool:
    return (type(value).__module__, type(value).__name__) == (cls.__module__, cls.__name__)


def _schema(
    cls: type, in_json: Any, read: Callable[[object], Any], write: Callable[[Any], object]
) -> Any:
    from pydantic_core import PydanticSerializationUnexpectedValue, core_schema

    def serialize(value: object) -> object:
        if not _is_either_twin(value, cls):  # in a union, this passes the value to the next type
            raise PydanticSerializationUnexpectedValue(f"expected a {cls.__name__}")
        return write(value)

    return core_schema.json_or_python_schema(
        json_schema=core_schema.no_info_after_validator_function(read, in_json),
        python_schema=core_schema.no_info_plain_validator_function(read),
        serialization=core_schema.plain_serializer_function_ser_schema(
            serialize, return_schema=in_json, when_used="json"
        ),
    )
