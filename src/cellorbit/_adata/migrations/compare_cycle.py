"""Earlier records of `tl.compare_cycle`."""

from __future__ import annotations

from typing import Any

import numpy as np


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 had no intervals, which become NaN. The samples' own values stay absent."""
    intervals = {
        "shares": ["lower", "upper"],
        "genes": ["amplitude_lower", "amplitude_upper", "peak_lower", "peak_upper"],
    }
    tables = {
        name: record[name].assign(**dict.fromkeys(columns, np.nan))
        for name, columns in intervals.items()
        if name in record
    }
    return record | tables | {"warnings": np.array([], dtype=object)}
