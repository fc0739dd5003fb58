"""Earlier records of `tl.remove_cycle`."""

from __future__ import annotations

from typing import Any


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Say whether the corrected state is smoothed, which format 1 told by the layer's name."""
    record["params"]["smoothed"] = record["params"].get("xkey") != "spliced"
    return record
