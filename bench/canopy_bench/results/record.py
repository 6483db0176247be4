"""A record is what `result.json` holds, typed and frozen. docs/architecture.md describes each field."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, Self, TypeVar

from pydantic import BaseModel, ConfigDict, Field, PlainSerializer

from canopy_bench.core.errors import InputError
from canopy_bench.core.text import printable
from canopy_bench.io.imagery.features import Feature
from canopy_evaluators.intervals import Estimate
from canopy_evaluators.mean_rule import MeanRule
from canopy_evaluators.recalibration import Recalibration
from canopy_evaluators.scheme import Scheme
from canopy_evaluators.true_value import TrueValueRule

FORMAT = 3
CONFORMAL = "+conformal"

Metrics = Mapping[str, Annotated[Estimate, PlainSerializer(Estimate._asdict)]]
_Parsed = TypeVar("_Parsed")


class Frozen(BaseModel):
    # A later release may add keys within a format, and they must survive a leaderboard.
    model_config = ConfigDict(frozen=True, extra="allow", populate_by_name=True, protected_namespaces=())

    def replaced(self, **changes: Any) -> Self:
        return self.model_copy(update=changes)

    def to_json(self) -> dict[str, Any]:
        return self.model_dump(mode="json", by_alias=True)


class TransferInfo(Frozen):
    source: str = Field(alias="home")
    target: str = Field(alias="abroad")
    in_training_blocks: int = Field(default=0, alias="on_home_ground")
    """The test labels of a held-out year that lie in blocks which were trained on in other years."""


class Trial(Frozen):
    blocks: int
    labels: int
    metrics: Metrics


class TaskInfo(Frozen):
    name: str
    fingerprint: str
    data: Literal["simulated", "real", "given"]
    kind: Literal["imagery", "table"] = "imagery"
    credit: str | None = None
    folds: int | None = None
    inner_folds: int | None = None
    """A head is the average of so many networks in each fold. A single split has 0, and an older record None."""
    validating: bool = False
    """Whether it is of `--validate`, which withholds test labels."""
    clustered: bool | None = None
    """Whether the labels lie in clusters, far from much of the map. It is None where that is not known."""
    clusters_are_blocks: bool = False
    reduction: str | None = None
    """The statistic, such as mean or p95, by which each label sums up finer lidar."""
    noisy_labels: bool | None = None
    """`noisy` under `[labels]`, if the task file gave it."""
    transfer: TransferInfo | None = None
    """It is set if the test labels are of another place or time than those of training."""
    scheme: Scheme


class LabelCounts(Frozen):
    scored: int
    dropped: Mapping[str, int]
    blocks: int
    blocks_from: str
    gaps: str | None
    unpredicted: int
    """Labels that the model was asked for and gave nothing."""
    covered: int | None = None
    """The labels that it covered before a leaderboard cut it down to those that all cover."""
    minimum: float | None = None
    median: float | None = None
    maximum: float | None = None
    """Of the labels, so that a wrong unit shows. The median is good to three digits. Older results lack all three."""


class Bin(Frozen):
    bin: str
    labels: int
    blocks: int
    metrics: Metrics


class Suspect(Frozen):
    label_id: str
    label: float
    upper: float = Field(alias="quantile_0.9")


class Suspects(Frozen):
    count: int | None
    listed: tuple[Suspect, ...] = ()


class Cost(Frozen):
    params: int | None = None
    macs: int | None = None
    flops: int | None = None
    executed_macs: int | None = None
    macs_partial: bool | None = None
    inference_ms: float | None = None
    inference_ms_sd: float | None = None
    training_ms: float | None = None
    inference_vram_mib: float | None = None
    training_vram_mib: float | None = None
    out_of_memory: tuple[str, ...] = ()
    not_measured: Mapping[str, str] = {}
    """The error that left a gap in `counts`, `inference` or `training`."""
    input_shape: tuple[int, ...] | None = None
    head: "Cost | None" = None

    @property
    def gaps_in_words(self) -> str:
        reasons = "; ".join(dict.fromkeys(self.not_measured.values()))
        return f"The cost could not be measured in full ({', '.join(self.not_measured)}): {reasons}"


class Hardware(Frozen):
    cpu: str
    gpu: str | None = None
    precision: str | None = None
    threads: int | None = None
    compiled: bool = False


class ModelInput(Frozen):
    bands: tuple[str, ...]
    dates: int
    leading_bands: int
    patch: int
    pixel_m: float
    pixel_across_m: float | None = None
    """Metres on the ground to the next row, and to the next column. Formats 1 and 2 kept only the first."""
    features: tuple[Feature, ...] = ()
    """The predictors of a table, from which its bands are made. It has no pixels, so their size means nothing."""


class ModelInfo(Frozen):
    """This says what a result is, so that nothing is read back out of its name."""

    base: str
    """Its name without the shift loss and the recalibration."""
    method: str | None = None
    """None for predictions that were made elsewhere."""
    reference: bool = False
    """A reference is only for comparison, and is not recalibrated, ranked or gated."""
    automatic: bool = False
    """Whether its run added it without being asked."""
    conformal: bool = False
    head: str | None = None
    shift: bool = False
    train: str | None = None
    backbone: str | None = None
    members: int = 1
    backbones: int = 0
    head_weights: tuple[float, ...] = ()
    """A blend's weight on its head, in each fold."""
    ridge_weights: tuple[float, ...] = ()
    bare_ground: tuple[bool, ...] = ()
    """A blend's weight on its kernel ridge, and whether its forest says which quantiles are 0."""
    forest_rules: tuple[TrueValueRule, ...] = ()
    """The rule for a blend's forest in each fold, where labels have an SD."""
    input: ModelInput | None = None

    @property
    def title(self) -> str:
        return f"{self.base} with the shift loss" if self.shift else self.base


class Seed(Frozen):
    """The gate reads this of each of a baseline's seeds."""

    seed: int | None
    metrics: Mapping[str, Mapping[str, Mapping[str, float]]]
    """By binning, bin and metric."""


class Identity(Frozen):
    """An identity is what is known of a result before it is made."""

    format: int = FORMAT
    name: str
    model: ModelInfo
    seed: int | None = None
    settings: Mapping[str, Any] = {}


class Measured(Identity):
    """A record of `bench profile` is no more than this."""

    cost: Cost = Cost()
    command: str | None = None
    versions: Mapping[str, str | None]
    hardware: Hardware


class Record(Measured):
    task: TaskInfo
    labels: LabelCounts
    levels: tuple[float, ...]
    metrics: Metrics
    bins: Mapping[str, tuple[Bin, ...]]
    suspects: Suspects
    recalibration: tuple[Recalibration, ...] = ()
    mean_rule: tuple[MeanRule, ...] = ()
    at_home: Trial | None = None
    local_labels: tuple[Trial, ...] = ()
    """Only a transfer has these two. Each trial counts the local labels that a recalibration was fitted on."""
    true_value_rule: tuple[TrueValueRule, ...] = ()
    true_value_correction: tuple[TrueValueRule, ...] = ()
    """Where labels have an SD: each fold's rule before, and after, any recalibration."""
    repeats: int = 1
    """The number of deals that its scores pool."""
    seeds: tuple[Seed, ...] = ()
    """Only a baseline has these."""
    ties_unknown: bool = False
    """Whether it was scored before ties were recorded."""
    sources: tuple[str, ...] = ()
    """A submitted result's code: pinned requirements, or files under the leaderboard's `submissions/`."""
    notes: tuple[str, ...] = ()


def newer_format(source: object, found: object) -> InputError:
    return InputError(f"{source} has format {found}, and this version reads format {FORMAT}. Upgrade canopy-bench.")


def read_stored(path: Path, parse: Callable[[Any], _Parsed], kind: str, remedy: str) -> _Parsed:
    """Parse a JSON file of one object, or a list of them, unless any states a newer format."""
    try:
        stored = json.loads(path.read_bytes())
        newest = max(each["format"] for each in (stored if isinstance(stored, list) else [stored]))
        if newest <= FORMAT:
            return parse(stored)
    except (OSError, ValueError, KeyError, TypeError, AttributeError) as error:
        raise InputError(f"{path} is missing, damaged or not {kind} ({printable(error)[:200]}). {remedy}") from error
    raise newer_format(path, newest)
