"""The names of the slots that the tools write."""

from __future__ import annotations

from dataclasses import dataclass
from typing import ClassVar, TypeAlias

#: A part of an AnnData, such as "obs", and a name in it.
Place: TypeAlias = tuple[str, str]


class _Slot:
    """A slot's name, as a template that an instance fills with its key."""

    def __init__(self, part: str, template: str) -> None:
        self.part, self.template = part, template

    def __get__(self, keys: Keys, owner: type) -> str:
        return self.template.format(keys.key)

    def place(self, key: str) -> Place:
        return self.part, self.template.format(key)


@dataclass(frozen=True)
class Keys:
    """The slots of a tool under one key; by itself, of a tool that writes only `uns[key]`."""

    key: str

    #: Groups of slots that occur together only in this tool's result, so that it is recognised
    #: after `concat` has dropped its record.
    SIGNATURES: ClassVar[tuple[tuple[_Slot, ...], ...]] = ()

    #: For each cell, a number that stands for the fit that its values came from.
    fit_id = _Slot("obsm", "{}_fit_id")

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or self.key in {"", ".", ".."} or {*self.key} & {*"/\\"}:
            raise ValueError(
                f"A key must be a name without '/' or '\\', which files cannot hold: "
                f"got {self.key!r}."
            )

    @property
    def places(self) -> set[Place]:
        """Every slot that the tool can write outside `uns`."""
        slots = (slot for slot in vars(type(self)).values() if isinstance(slot, _Slot))
        return {slot.place(self.key) for slot in slots} | {("obsm", self.fit_id)}

    @property
    def signatures(self) -> list[set[Place]]:
        """The places of each of the `SIGNATURES`."""
        return [{slot.place(self.key) for slot in group} for group in self.SIGNATURES]


class CyclumKeys(Keys):
    """Slots of `tl.cyclum` and `tl.project_cycle`."""

    pseudotime = _Slot("obs", "{}_pseudotime")
    sd = _Slot("obs", "{}_sd")
    phase = _Slot("obs", "{}_phase")
    stage = _Slot("obs", "{}_stage")
    cycling = _Slot("obs", "{}_cycling")
    size = _Slot("obs", "{}_size")
    embedding = _Slot("obsm", "X_{}")
    amplitude = _Slot("var", "{}_amplitude")
    peak = _Slot("var", "{}_peak")
    r2 = _Slot("var", "{}_r2")
    qval = _Slot("var", "{}_qval")

    SIGNATURES = ((pseudotime, sd, cycling), (amplitude, peak, r2, qval))


class RemovalKeys(Keys):
    """Slots of `tl.remove_cycle`."""

    layer = _Slot("layers", "{}")
    pca = _Slot("obsm", "X_pca_{}")
    state = _Slot("layers", "Ms_{}")
    velocity = _Slot("layers", "velocity_{}")
    velocity_genes = _Slot("var", "velocity_{}_genes")
    cyclic = _Slot("var", "{}_cyclic")
    before = _Slot("obsm", "X_before_{}")
    checksum = _Slot("obsm", "{}_checksum")

    SIGNATURES = ((pca, before), (cyclic, velocity_genes))


class CpvgtiKeys(Keys):
    """Slots of `tl.cpvgti`."""

    pseudotime = _Slot("obs", "{}_pseudotime")
    population = _Slot("obs", "{}_population")
    path = _Slot("obs", "{}_path")
    lineage = _Slot("obs", "{}_lineage")
    paths = _Slot("obsm", "{}_paths")
    fates = _Slot("obsm", "{}_fates")

    SIGNATURES = ((pseudotime, population, path),)


def keys_of(tool: str, key: str) -> Keys:
    """The slots of the tool that a record names."""
    tools = {"cyclum": CyclumKeys, "remove_cycle": RemovalKeys, "cpvgti": CpvgtiKeys}
    return tools.get(tool, Keys)(key)
