"""The names of the slots that the tools write."""

from __future__ import annotations

from dataclasses import dataclass


@dataclass(frozen=True)
class _Keys:
    key: str

    def __post_init__(self) -> None:
        if not isinstance(self.key, str) or not self.key or "/" in self.key:
            raise ValueError(
                f"A key must be a non-empty string without '/', which files cannot hold: "
                f"got {self.key!r}."
            )


class _Slot:
    """A slot's name, as a template that an instance fills with its key."""

    def __init__(self, template: str) -> None:
        self.template = template

    def __get__(self, keys: _Keys, owner: type) -> str:
        return self.template.format(keys.key)


class CyclumKeys(_Keys):
    """Slots of `tl.cyclum` and `tl.project_cycle`."""

    pseudotime = _Slot("{}_pseudotime")
    sd = _Slot("{}_sd")
    phase = _Slot("{}_phase")
    stage = _Slot("{}_stage")
    cycling = _Slot("{}_cycling")
    size = _Slot("{}_size")
    embedding = _Slot("X_{}")
    amplitude = _Slot("{}_amplitude")
    peak = _Slot("{}_peak")
    r2 = _Slot("{}_r2")
    qval = _Slot("{}_qval")


class RemovalKeys(_Keys):
    """Slots of `tl.remove_cycle`."""

    layer = _Slot("{}")
    pca = _Slot("X_pca_{}")
    state = _Slot("Ms_{}")
    velocity = _Slot("velocity_{}")
    velocity_genes = _Slot("velocity_{}_genes")
    cyclic = _Slot("{}_cyclic")
    before = _Slot("X_before_{}")


class CpvgtiKeys(_Keys):
    """Slots of `tl.cpvgti`."""

    pseudotime = _Slot("{}_pseudotime")
    population = _Slot("{}_population")
    path = _Slot("{}_path")
    lineage = _Slot("{}_lineage")
    paths = _Slot("{}_paths")
    fates = _Slot("{}_fates")
