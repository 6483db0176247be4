"""How much worse than its baseline a result may be."""

from dataclasses import asdict, dataclass

from canopy_bench.core.errors import InputError

DEFAULTS = {"coverage": 0.02, "bin_coverage": 0.05, "score": 0.03}


@dataclass(frozen=True)
class Tolerances:
    """One that is None is the default, however many seeds the baseline has."""

    coverage: float | None = None
    """How much further from nominal an EC or a PICP may be, over all labels."""
    bin_coverage: float | None = None
    """The same within a bin."""
    score: float | None = None
    """How much WIS and MAE may grow, as a share of the baseline's."""

    def __post_init__(self) -> None:
        for name, value in asdict(self).items():
            if value is not None and not 0 <= value < 1:
                raise InputError(f"The {name} tolerance must be at least 0 and under 1, not {value}: 3% is 0.03.")

    def used(self) -> dict[str, float]:
        return {name: DEFAULTS[name] if value is None else value for name, value in asdict(self).items()}
