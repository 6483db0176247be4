"""A leaderboard's text files follow from its records alone."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from canopy_bench.core.text import markdown_text, printable
from canopy_bench.report.board import Page
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.report.entries import KINDS, Section
from canopy_bench.report.overview import extent, heading, introduction, remarks, supporting_tables
from canopy_bench.report.paper import CITATION, beside_the_paper, quoted_tables
from canopy_bench.report.score_tables import bin_tables, ranking
from canopy_bench.report.standings import Standings, standings_of
from canopy_bench.report.table import Table
from canopy_bench.report.transfer import transfer_sentences, transfer_tables
from canopy_bench.report.verdict import listed, verdict
from canopy_bench.results.folder import folder_name
from canopy_bench.results.migration import NOT_COUNTS
from canopy_bench.results.profiles import Profile
from canopy_bench.results.record import Measured

README = "README.md"
QUOTED = "quoted"
PROFILES = "profiles"
STANDINGS_FIGURE = "standings.png"
_TRANSFER_FIGURE = "transfer.png"
_PAPER = "The paper (quoted)"
_COST = "Cost without a task"
_NOT_REPRODUCED = (
    f"Quoted from {CITATION}. Its imagery and weights are not published, so its figures were not reproduced here."
)
_TERMS = """EC is the share of labels at or below a quantile, and PICP the share inside an interval: each should equal
its level. `+shift` was trained with the shift loss, `+full` with its whole backbone, and `+conformal` was recalibrated
on separate blocks. `forest` is trees on pixel and neighbourhood features, and `blend` combines it with the quantile
head. `climatology` predicts the training labels' quantiles everywhere; `oracle` is the simulator's own truth. A dash
was not measured, or does not apply."""


@dataclass
class _Markdown:
    """This gathers one README, and the tables that it links to."""

    folder: str = ""
    """It ends in a slash, or is empty for the first README."""
    blocks: list[str] = field(default_factory=list)
    exports: dict[str, str] = field(default_factory=dict)

    def add(self, *blocks: str) -> None:
        self.blocks += filter(None, blocks)

    def add_list(self, items: Iterable[str]) -> None:
        self.add("\n".join(f"- {item}" for item in items))

    def add_table(self, folder: str, table: Table) -> None:
        stem = f"{folder}tables/{folder_name(table.key[:100])}"
        self.exports |= {f"{stem}.csv": table.csv(), f"{stem}.tex": table.latex()}
        self.add(table.markdown(), f"<sub>[CSV]({self.link(stem)}.csv) · [LaTeX]({self.link(stem)}.tex)</sub>")

    def add_titled(self, folder: str, tables: Iterable[Table], level: str = "##") -> None:
        for table in (table for table in tables if table.rows):
            self.add(f"{level} {markdown_text(table.title)}")
            self.add_table(folder, table)

    def add_commands(self, records: Iterable[Measured]) -> None:
        if commands := {record.command for record in records if record.command}:
            lines = "\n".join(sorted(map(printable, commands)))
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
            self.add("## Reproduce", f"{fence}sh\n{lines}\n{fence}")

    def link(self, path: str) -> str:
        return path.removeprefix(self.folder) if path.startswith(self.folder) else f"../{path}"

    def files(self) -> dict[str, str]:
        footer = f"<sub>Written by `bench leaderboard` from the files in [records]({self.link('records')}).</sub>"
        return {**self.exports, self.folder + README: "\n\n".join([*self.blocks, footer]) + "\n"}


def text_files(pages: Sequence[Page], paper: bool, profiles: Sequence[Profile] = ()) -> dict[str, str]:
    """Give contents by path. One task, or profiles alone, make one README; several get one each, behind a first."""
    files: dict[str, str] = {}
    if not pages:
        first = _profiles_page(profiles, paper, _Markdown())
    elif len(pages) == 1:
        first = _task_page(pages[0], _Markdown())
    else:
        first = _first_page(pages)
        for page in pages:
            files |= _task_page(page, _Markdown(f"{page.folder}/")).files()
    if pages and profiles:
        first.add(f"## {_COST}", f"[Memory, latency and operations]({PROFILES}/{README}), from `bench profile`.")
        files |= _profiles_page(profiles, paper, _Markdown(f"{PROFILES}/")).files()
    if paper and len(pages) > 1:
        first.add(f"## {_PAPER}", f"[Tables 1 to 5]({QUOTED}/{README}). {_NOT_REPRODUCED}")
        text = _Markdown(f"{QUOTED}/", [f"# {_PAPER}", _NOT_REPRODUCED])
        text.add_titled(text.folder, quoted_tables())
        files |= text.files()
    elif paper:
        first.add(f"## {_PAPER}", _NOT_REPRODUCED)
        first.add_titled(f"{QUOTED}/", quoted_tables(), "###")
    return first.files() | files


def _profiles_page(profiles: Sequence[Profile], paper: bool, text: _Markdown) -> _Markdown:
    text.add(f"# {_COST}", "Measured on fresh weights and one random input.")
    for number, profile in enumerate(profiles, 1):
        text.add_titled(f"{PROFILES}/{number}/", cost_tables(profile))
    records = [record for profile in profiles for record in profile]
    if paper:
        text.add_titled(f"{PROFILES}/", [beside_the_paper(records)])
    text.add_commands(records)
    return text


def _first_page(pages: Sequence[Page]) -> _Markdown:
    text = _Markdown(blocks=["# Canopy height uncertainty leaderboard"])
    standings = standings_of({page.folder: page.section for page in pages})
    if standings:
        _add_standings(text, standings)
    else:
        text.add("Each task has a page of its own, and figures of different tasks do not compare.")
    for kind, title in KINDS.items():
        if of_kind := [page for page in pages if page.section.task.data == kind and not page.section.task.transfer]:
            text.add(f"## {title.capitalize()}")
            text.add_list(_summary(page, standings) for page in of_kind)
    if transfers := [page for page in pages if page.section.task.transfer]:
        text.add("## Transfer", "These were tested on a new place or year, and count in no table above.")
        for page in transfers:
            _add_transfer(text, page)
    note = NOT_COUNTS.format("a coverage is")
    if older := [page.folder for page in pages if any(note in e.first.record.notes for e in page.section.entries)]:
        text.add(markdown_text(f"Some results of {', '.join(older)} are from an earlier release. {note}"))
    return text


def _add_transfer(text: _Markdown, page: Page) -> None:
    section = page.section
    link = f"[{markdown_text(section.task.name)}]({page.folder}/{README})"
    sentences = markdown_text(" ".join(transfer_sentences(section)))
    text.add(f"**{link}**, {KINDS[section.task.data]}, {extent(section)}. {sentences}")
    if _TRANSFER_FIGURE in page.figures:
        text.add(f"![Coverage on the source, on the target, and with local labels]({page.folder}/{_TRANSFER_FIGURE})")


def _add_standings(text: _Markdown, standings: Standings) -> None:
    text.add(f"**{markdown_text(standings.headline())}**")
    text.add_list(map(markdown_text, standings.limits()))
    text.add(f"![Improvement over the forest and win rate of each method, with 95% intervals]({STANDINGS_FIGURE})")
    text.add_table("", standings.table())


def _summary(page: Page, standings: Standings | None) -> str:
    sentences = verdict(page.section)
    if standings and page.section.task.data == "real" and page.folder not in standings.tasks:
        sentences.append("It is not in the table above, which needs a forest to compare with and takes a task once.")
    link = f"[{markdown_text(page.section.task.name)}]({page.folder}/{README})"
    return f"**{link}**, {extent(page.section)}. {markdown_text(' '.join(sentences))}"


def _drawn_from(section: Section, shows: frozenset[str]) -> str:
    if shows == section.keys:
        return ""
    names = [entry.name for entry in section.entries if entry.key in shows]
    gone = ", and from results that have since been replaced or removed" if len(names) < len(shows) else ""
    return f" Drawn from {listed(names)}{gone}."


def _task_page(page: Page, text: _Markdown) -> _Markdown:
    section, folder = page.section, f"{page.folder}/"
    text.add(f"# {markdown_text(heading(section))}", markdown_text(" ".join(verdict(section))))
    text.add(markdown_text(" ".join(transfer_sentences(section))), markdown_text(introduction(section)))
    if section.task.credit:
        text.add(f"Data: {markdown_text(section.task.credit)}")
    text.add_titled(folder, [*transfer_tables(section), ranking(section)])
    text.add_list(map(markdown_text, remarks(section)))
    text.add(_TERMS)
    text.add_titled(folder, supporting_tables(section))
    if by_bin := list(bin_tables(section)):
        text.add("## By bin")
    for table in by_bin:
        text.add(f"<details><summary>{markdown_text(table.title)}</summary>")
        text.add_table(folder, table)
        text.add("</details>")
    if page.figures:
        text.add("## Figures")
    for file, (_, caption, shows) in page.figures.items():
        title = file.partition(".")[0].replace("-", " ")
        text.add(f"![{title}]({text.link(folder + file)})", markdown_text(caption + _drawn_from(section, shows)))
    text.add_commands(seed.record for entry in section.entries for seed in entry.seeds)
    return text
