"""Changes one object of a library, and not its class."""

from collections.abc import Callable
from typing import Any

CLOCK = "_lamport_clock"  # the attribute of an instrumented client


def wrap_method(target: Any, name: str, around: Callable[..., Any]) -> None:
    """From now on, `target.name(...)` calls `around(original, ...)`.

    The class's method is looked up at each call, since tracers and mocks may patch it later.
    """
    own = vars(target).get(name)

    def wrapper(*arguments: Any, **options: Any) -> Any:
        original = own or getattr(target.__class__, name).__get__(target)
        return around(original, *arguments, **options)

    setattr(target, name, wrapper)
