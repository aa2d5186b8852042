"""What a study knows of its outputs: what the user described, and the units and grids that its fields came with."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, field, replace

from finecast.data.fields.cells import cells_by_variable, variable_of
from finecast.data.outputs import Output


def named_in(names: Iterable[str], chosen: Collection[str]) -> list[str]:
    """The outputs that are chosen, or are cells of a field that is."""
    return [name for name in names if name in chosen or variable_of(name) in chosen] if chosen else []


@dataclass
class Catalogue:
    """`units` and `grids` are those of each `(level, variable)`, as its first run had them."""

    described: dict[str, Output]
    fine_level: str
    units: dict[tuple[str, str], str] = field(default_factory=dict)
    grids: dict[tuple[str, str], set[str]] = field(default_factory=dict)

    def about(self, names: Iterable[str]) -> dict[str, Output]:
        """These outputs and the described ones. What is said of a field holds for its cells."""
        variables = {name: variable_of(name) for name in names}
        fields = set(variables.values()) - set(variables)
        keys = {name: name for name in self.described if name not in fields}
        keys |= {name: variable or name for name, variable in variables.items() if name not in keys}
        outputs = {key: self.described.get(key, Output()) for key in set(keys.values())}
        # The fine level's unit stands, as it comes last.
        units = {key[1]: self.units[key] for key in sorted(self.units, key=lambda key: key[0] == self.fine_level)}
        outputs = {key: replace(own, unit=own.unit or units.get(key, "")) for key, own in outputs.items()}
        return {name: outputs[key] for name, key in keys.items()}

    def spelt(self, names: Sequence[str]) -> tuple[str, ...]:
        """With the letter case of the described outputs."""
        lacking = {name.casefold(): name for name in self.described.keys() - set(names)}
        return tuple(name if name in self.described else lacking.pop(name.casefold(), name) for name in names)

    def misshapen(self, level: str, names: Sequence[str], units: dict[str, str]) -> dict[str, str]:
        """For each variable that has another grid or unit than it had at this level, a phrase that says so."""
        found = {
            variable: f"{variable!r} has the unit {unit!r}, where earlier {level} runs have {earlier!r}"
            for variable, unit in units.items()
            if unit != (earlier := self.units.get((level, variable), unit))
        }
        for variable, cells in _cells(names).items():
            if cells != (first := self.grids.get((level, variable), cells)):
                found[variable] = (
                    f"the field {variable!r} has the wrong shape or coordinates: {len(cells):,} cells, where earlier "
                    f"{level} runs have {len(first):,}, and only one of the two has {min(cells ^ first)!r}"
                )
        return found

    def clear(self) -> None:
        self.units = {}
        self.grids = {}

    def note(self, level: str, names: Sequence[str], units: dict[str, str]) -> None:
        self.units = {(level, variable): unit for variable, unit in units.items()} | self.units
        self.grids = {(level, variable): cells for variable, cells in _cells(names).items()} | self.grids


def _cells(names: Sequence[str]) -> dict[str, set[str]]:
    return {variable: set(cells) for variable, cells in cells_by_variable(names).items()}
