"""Earlier layouts of the record of `tl.rank_path_genes`."""

from __future__ import annotations

from typing import Any

import numpy as np


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 has no drivers."""
    missing = dict.fromkeys(("fate_corr", "fate_pval", "fate_qval"), np.nan)
    return record | {"table": record["table"].assign(**missing)}
