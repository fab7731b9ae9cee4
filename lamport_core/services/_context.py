"""The fields that a record gets from where it is logged: the task, and OpenTelemetry's trace id."""

import sys

from ._tasks import task_of


def context_fields(error: object) -> dict[str, str]:
    """Those that apply. `error` is the exception that the record reports, if any."""
    fields = {}
    if (task := task_of(error)) is not None:
        fields["task"] = task
    # No span can be active unless the application has imported this itself.
    get_span = getattr(sys.modules.get("opentelemetry.trace"), "get_current_span", None)
    if get_span is not None and (span := get_span().get_span_context()).is_valid:
        fields["trace_id"] = f"{span.trace_id:032x}"
    return fields


def error_in(exc_info: object) -> object:
    """The exception in any of the forms that `exc_info` takes."""
    if exc_info is True:
        return sys.exception()
    return exc_info[1] if isinstance(exc_info, tuple) and len(exc_info) == 3 else exc_info
