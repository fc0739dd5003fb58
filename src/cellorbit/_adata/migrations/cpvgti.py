"""Earlier layouts of the record of `tl.cpvgti`."""

from __future__ import annotations

from typing import Any

import numpy as np


def from_format_1(record: dict[str, Any]) -> dict[str, Any]:
    """Format 1 did not ask the genes about a path's direction, and put every cell on a lineage."""
    return record | {"paths": record["paths"].assign(gene_agreement=np.nan), "n_cells_off": 0}
