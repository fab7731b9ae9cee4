"""Measures how ways of sharing a clock behave as workers contend for it."""

from ._programs import ContentionError
from ._report import table
from ._sweep import sweep

__all__ = ["ContentionError", "sweep", "table"]
