"""The leaderboard's text files, which follow from its records alone."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from canopy_bench.core.text import markdown_text, printable
from canopy_bench.report.entries import Section
from canopy_bench.report.overview import heading, introduction, main_tables, remarks
from canopy_bench.report.paper import CITATION, quoted_tables
from canopy_bench.report.score_tables import bin_tables
from canopy_bench.report.sheet import Sheet
from canopy_bench.results.folder import folder_name

README = "README.md"
_PAPER = "The paper (quoted)"
_PREAMBLE = """# Canopy height uncertainty leaderboard

Written by `bench leaderboard` from the files in [records](records). Each section is one task, and figures of
different sections do not compare. EC is the share of labels at or below a quantile, and PICP the share inside an
interval: each should equal its level. `+shift` was trained with the shift loss, and `+conformal` was recalibrated
on separate blocks. `climatology` predicts the training labels' quantiles everywhere; `oracle` is the simulator's
own truth. A dash was not measured."""


@dataclass(frozen=True)
class Part:
    folder: str
    section: Section
    figures: dict[str, str]
    """Captions by file name."""


def text_files(parts: Sequence[Part], paper: bool) -> dict[str, str]:
    """Contents by path."""
    files: dict[str, str] = {}
    titles = [(heading(part.section), part.folder) for part in parts] + [(_PAPER, "quoted")] * paper
    blocks = [_PREAMBLE, "\n".join(f"- [{markdown_text(title)}](#{anchor})" for title, anchor in titles)]
    for part in parts:
        main, by_bin = list(main_tables(part.section)), list(bin_tables(part.section))
        blocks += _section(part, main, by_bin)
        files |= _exports(part.folder, main + by_bin)
    if paper:
        blocks += [f'<a id="quoted"></a>\n\n## {_PAPER}', f"Quoted from {CITATION}."]
        blocks += ["Its imagery and weights are not published, so nothing in this section was reproduced here."]
        blocks += [_table("quoted", sheet) for sheet in quoted_tables()]
        files |= _exports("quoted", quoted_tables())
    return {**files, README: "\n\n".join(blocks) + "\n"}


def _section(part: Part, main: Sequence[Sheet], by_bin: Sequence[Sheet]) -> list[str]:
    section, credit = part.section, part.section.task.credit
    blocks = [f'<a id="{part.folder}"></a>\n\n## {markdown_text(heading(section))}']
    blocks += [markdown_text(introduction(section))] + ([f"Data: {markdown_text(credit)}"] if credit else [])
    blocks += [_table(part.folder, main[0])]
    blocks += ["\n".join(f"- {markdown_text(remark)}" for remark in remarks(section))]
    blocks += [_table(part.folder, sheet) for sheet in main[1:]]
    if by_bin:
        blocks += ["### Calibration by bin"]
    for place, sheet in enumerate(by_bin):
        summary = f"<details{'' if place else ' open'}><summary>{markdown_text(sheet.title)}</summary>"
        blocks += [summary, sheet.markdown(), _links(part.folder, sheet), "</details>"]
    if part.figures:
        blocks += ["### Figures"]
    for file, caption in part.figures.items():
        blocks += [f"![{file.removesuffix('.png').replace('-', ' ')}]({part.folder}/{file})", markdown_text(caption)]
    commands = {seed.record.command for entry in section.entries for seed in entry.seeds if seed.record.command}
    if commands:
        lines = "\n".join(sorted(map(printable, commands)))
        fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
        blocks += ["### Reproduce", f"{fence}sh\n{lines}\n{fence}"]
    return [block for block in blocks if block]


def _table(folder: str, sheet: Sheet) -> str:
    return f"### {markdown_text(sheet.title)}\n\n{sheet.markdown()}\n\n{_links(folder, sheet)}"


def _links(folder: str, sheet: Sheet) -> str:
    return f"<sub>[CSV]({_stem(folder, sheet)}.csv) · [LaTeX]({_stem(folder, sheet)}.tex)</sub>"


def _stem(folder: str, sheet: Sheet) -> str:
    return f"{folder}/tables/{folder_name(sheet.key[:100])}"


def _exports(folder: str, sheets: Iterable[Sheet]) -> dict[str, str]:
    return {
        f"{_stem(folder, sheet)}.{suffix}": content
        for sheet in sheets
        for suffix, content in (("csv", sheet.csv()), ("tex", sheet.latex()))
    }
