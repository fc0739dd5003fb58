"""What `color` and `palette` mean: the colours of cells, and the key to them."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from itertools import cycle
from typing import TYPE_CHECKING, Any, TypeAlias

import matplotlib as mpl
import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Colormap, Normalize, to_rgba, to_rgba_array
from matplotlib.lines import Line2D

from .. import _log
from .._adata.columns import obs_column, suggestion
from .._adata.keys import CpvgtiKeys
from .._adata.values import loaded
from ..get._paths import Paths, path_aliases
from ._legends import add_legend, color_bar, swatch

if TYPE_CHECKING:
    from anndata import AnnData

#: Colours by name of group, colours in the groups' order, or a colour map or its name.
Palette: TypeAlias = Mapping[str, Any] | Sequence[Any] | Colormap | str | None

#: Six of Okabe and Ito's colours, then a dark and a light one in turn, so that neighbours differ in
#: lightness too. The first eight stay apart under simulated protanopia and deuteranopia.
COLORS = (  # noqa: SIM905
    "#0072B2 #E69F00 #009E73 #CC79A7 #56B4E9 #D55E00 #332288 #BBCC77 #882255 #BB44FF "
    "#444411 #8888FF #CC3344 #AA1188 #77AA44 #00DDEE #663333 #AADDCC #775500 #EE7788 "
    "#0055BB #447744 #443366 #EEAA88 #77AAFF #885577 #CCAACC #FF8855 #DD77CC #EECC33"
).split()
#: A legend of more groups than this would leave no room for the data.
MAX_ENTRIES = 60


@dataclass(frozen=True)
class Groups:
    """Cells in named groups; `codes` is -1 for a cell in none."""

    codes: np.ndarray
    names: list[str]
    colors: np.ndarray

    def rgba(self, cells: np.ndarray) -> np.ndarray:
        """The colours of these cells."""
        return self.colors[self.codes[cells]]

    @property
    def known(self) -> np.ndarray:
        """Which cells have a colour."""
        return self.codes >= 0

    def only(self, kept: Sequence[int]) -> Groups:
        """These groups; the cells of the others are in none."""
        codes = np.full(len(self.names) + 1, -1)
        codes[list(kept)] = np.arange(len(kept))
        return Groups(codes[self.codes], [self.names[i] for i in kept], self.colors[list(kept)])

    def present(self) -> Groups:
        """The groups that have members."""
        return self.only(np.unique(self.codes[self.known]).tolist())

    @property
    def swatches(self) -> list[Line2D]:
        """A dot of each group's colour, for a legend."""
        return [swatch(color) for color in self.colors]

    def key(self, ax: Axes, loc: str) -> None:
        """Add a legend."""
        if len(self.names) > MAX_ENTRIES:
            _log.warning(f"{len(self.names)} groups are too many for a legend, so there is none.")
        elif self.names:
            add_legend(ax, self.swatches, self.names, loc)


@dataclass(frozen=True)
class Values:
    """A number for each cell; NaN where there is none."""

    values: np.ndarray
    label: str
    scale: ScalarMappable

    @classmethod
    def of(
        cls, values: np.ndarray, label: str, palette: Palette, limits: Sequence[float] = ()
    ) -> Values:
        """On the palette's colour map, between the limits or else over the values' range."""
        finite = values[np.isfinite(values)]
        low, high = limits or ((finite.min(), finite.max()) if len(finite) else (0, 1))
        norm = Normalize(low, high if high > low else low + 1)
        return cls(values, label, ScalarMappable(norm, color_map(palette)))

    def rgba(self, cells: np.ndarray) -> np.ndarray:
        """The colours of these cells."""
        return self.scale.to_rgba(self.values[cells])

    @property
    def known(self) -> np.ndarray:
        """Which cells have a colour."""
        return np.isfinite(self.values)

    def key(self, ax: Axes, loc: str) -> None:
        """Add a colour bar, which is always at the right."""
        color_bar(ax, self.scale, self.label)


Coloring: TypeAlias = Groups | Values


def color_map(palette: Palette) -> Colormap:
    """The palette as a colour map; by default the one in matplotlib's settings."""
    if not isinstance(palette, str | Colormap | None):
        raise ValueError("For numbers, `palette` must be a colour map or the name of one.")
    return mpl.colormaps.get_cmap(palette or mpl.rcParams["image.cmap"])


def group_colors(names: Sequence[str], palette: Palette, stored: Any = None) -> np.ndarray:
    """RGBA for each group: from the palette, else from the stored colours, else our own."""
    if isinstance(stored, Mapping):
        # scvelo stores colours by name. A group that has none gets one that is still free.
        named = {str(name): to_rgba(color) for name, color in stored.items()}
        spare = cycle([own for own in map(to_rgba, COLORS) if own not in named.values()] or COLORS)
        stored = [named.get(name) or next(spare) for name in names]
    colors = list(stored) if stored is not None and len(stored) >= len(names) else COLORS
    if isinstance(palette, str | Colormap):
        scale = color_map(palette)
        few = scale.N <= 20
        colors = scale(np.arange(scale.N) if few else np.linspace(0.1, 0.9, len(names))).tolist()
    elif palette is not None and not isinstance(palette, Mapping):
        colors = list(palette)
    colors = [colors[index % len(colors)] for index in range(len(names))]
    if isinstance(palette, Mapping):
        given = {str(name): color for name, color in palette.items()}
        if given.keys().isdisjoint(names):
            raise KeyError(f"`palette` names none of the groups. {suggestion('', names)}")
        colors = [given.get(name, color) for name, color in zip(names, colors, strict=True)]
    return to_rgba_array(colors)


def read_groups(adata: AnnData, name: str, palette: Palette = None) -> Groups:
    """A column of `obs` as groups, in the colours of `uns["<name>_colors"]` if there are any."""
    column = pd.Categorical(obs_column(adata, name, allow_missing=True))
    names = [str(category) for category in column.categories]
    colors = group_colors(names, palette, loaded(adata.uns.get(f"{name}_colors")))
    return Groups(column.codes, names, colors).present()


def named_colors(adata: AnnData, column: str, names: Sequence[str], palette: Palette) -> np.ndarray:
    """RGBA for a result's groups: those that they have in `column`, if the object still has it."""
    known = read_groups(adata, column) if column in adata.obs.columns else None
    stored = None if known is None else dict(zip(known.names, known.colors, strict=True))
    return group_colors(names, palette, stored)


def path_colors(adata: AnnData, paths: Paths, key: str, palette: Palette = None) -> np.ndarray:
    """RGBA for these paths: as scanpy coloured them, or as the cell types that they end in."""
    aliases, keys = path_aliases(paths.record), CpvgtiKeys(key)
    colors: dict[str, np.ndarray] = {}
    colored = [name for name in (keys.lineage, keys.path) if f"{name}_colors" in adata.uns]
    source = [*colored, paths.record["params"].get("groupby")][0]
    if source in adata.obs.columns:
        groups = read_groups(adata, source)
        unused = dict(zip(groups.names, groups.colors, strict=True))
        for path, names in aliases.items():
            if own := [name for name in names if name in unused]:
                colors[path] = unused.pop(own[0])
    taken = {tuple(color) for color in colors.values()}
    spare = [color for color in to_rgba_array(COLORS) if tuple(color) not in taken]
    others = [path for path in aliases if path not in colors]
    colors |= zip(others, group_colors(others, spare or None), strict=True)
    if isinstance(palette, Mapping):
        palette = {
            path: palette[name]
            for path, names in aliases.items()
            for name in names
            if name in palette
        }
    return group_colors(paths.ids, palette, [colors[path] for path in paths.ids])
