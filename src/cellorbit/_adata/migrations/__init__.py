"""Bring a record that an earlier release saved to today's layout, in memory.

A tool whose record changed has a module here, named after it (`cyclum.py` for `tl.cyclum`). For
each format `N` that it has left behind, the module has `from_format_N(record)`, which returns the
record in format `N + 1`. The record's dicts are its own, but its arrays and tables are the
user's: replace them, and never change them in place.
"""

from __future__ import annotations

from importlib import import_module
from importlib.util import find_spec
from typing import Any

#: The layout of stored results. Raise it once in each release that changes one.
FORMAT_VERSION = 2


def migrate(record: dict[str, Any], tool: str) -> dict[str, Any]:
    """A tool's record in the current format."""
    name = f"{__name__}.{tool}"
    for version in range(record["format_version"], FORMAT_VERSION):
        if find_spec(name) and (
            step := getattr(import_module(name), f"from_format_{version}", None)
        ):
            record = step(record)
    return record | {"format_version": FORMAT_VERSION}
