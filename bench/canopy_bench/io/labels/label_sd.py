"""Each label's own standard deviation: a column, a raster's band, or one number for all."""

from dataclasses import dataclass, replace

import numpy as np

from canopy_bench.core.errors import InputError
from canopy_bench.io.labels.columns import is_own_output, named_column
from canopy_bench.io.labels.options import SD_SETTINGS, LabelOptions, option
from canopy_bench.io.labels.source import Findings, Source
from canopy_bench.io.values import Tags, ValueReader
from canopy_evaluators.statistics import LABEL_SD

NO_SD = "no_sd"


def sd_column(source: Source, height: str, options: LabelOptions) -> str | None:
    """None if the labels have no SD, or all have the same."""
    table = source.table
    if options.sd_name is None:
        return LABEL_SD if options.sd is None and is_own_output(table) and LABEL_SD in table.columns else None
    if source.is_reduced:
        raise InputError(
            f"{table.name} is much finer than the imagery, and the SD of a pixel's {options.reduce} does not follow "
            f"from its parts' SDs. Give {option('label_sd')} one number, or labels and SDs on the imagery's pixels."
        )
    column = LABEL_SD if source.is_raster else named_column(table, options.sd_name, "label_sd")
    if column == height:
        raise InputError(f"{table.name}: '{column}' is the label itself. Name its SD with {option('label_sd')}.")
    return column


@dataclass
class SdReader:
    """For one source: `read` each part, then `judge`."""

    values: ValueReader

    @classmethod
    def beside(cls, labels: ValueReader, source: Source, column: str, options: LabelOptions) -> "SdReader":
        """An SD is stored as its label is, less the offset, unless its band or the user says otherwise."""
        name = f"{source.table.name}: the SD '{options.sd_name or column}'"
        tags = source.sd_tags or Tags(labels.scale)
        if tags.scale == 1 and options.scale:
            tags = Tags(options.scale, tags.offset)
        # An SD of 0 is an exact label, also where 0 stands for no label.
        nodata = (*options.sd_nodata, *(code for code in options.nodata if code != 0))
        encoding = replace(options.sd_encoding, nodata=nodata)
        return cls(ValueReader(name, replace(labels.target, role="spread"), encoding, SD_SETTINGS, tags))

    def read(self, stored: np.ndarray, findings: Findings) -> np.ndarray:
        """NaN for a label that has none, and is dropped: it could be neither learnt from nor given an interval."""
        sd = self.values.read(stored)
        findings.dropped[NO_SD] += int(np.isnan(sd).sum())
        return sd
