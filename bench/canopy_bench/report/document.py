"""The leaderboard's text files, which follow from its records alone."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from canopy_bench.core.text import markdown_text, printable
from canopy_bench.report.bin_tables import bin_tables
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.report.entries import KINDS, Section
from canopy_bench.report.overview import extent, heading, introduction, remarks, supporting_tables
from canopy_bench.report.paper import CITATION, beside_the_paper, quoted_tables
from canopy_bench.report.score_tables import ranking
from canopy_bench.report.sheet import Sheet
from canopy_bench.report.standings import Standings, standings_of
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


@dataclass(frozen=True)
class Part:
    folder: str
    section: Section
    figures: dict[str, str]
    """Captions by file name."""
    shows: dict[str, list[str]] = field(default_factory=dict)
    """For a figure that was not drawn from today's rows, the `Entry.key` of those that it was drawn from."""


@dataclass
class _Page:
    """Markdown, with the tables that it links to."""

    folder: str = ""
    """Its own, ending in a slash. Empty for the first page."""
    blocks: list[str] = field(default_factory=list)
    exports: dict[str, str] = field(default_factory=dict)

    def add(self, *blocks: str) -> None:
        self.blocks += filter(None, blocks)

    def add_list(self, items: Iterable[str]) -> None:
        self.add("\n".join(f"- {item}" for item in items))

    def add_table(self, folder: str, sheet: Sheet) -> None:
        stem = f"{folder}tables/{folder_name(sheet.key[:100])}"
        self.exports |= {f"{stem}.csv": sheet.csv(), f"{stem}.tex": sheet.latex()}
        self.add(sheet.markdown(), f"<sub>[CSV]({self.link(stem)}.csv) · [LaTeX]({self.link(stem)}.tex)</sub>")

    def add_titled(self, folder: str, sheets: Iterable[Sheet], level: str = "##") -> None:
        for sheet in sheets:
            self.add(f"{level} {markdown_text(sheet.title)}")
            self.add_table(folder, sheet)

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


def text_files(parts: Sequence[Part], paper: bool, profiles: Sequence[Profile] = ()) -> dict[str, str]:
    """Contents by path. One task, or profiles alone, make one page; several get a page each, behind a first one."""
    files: dict[str, str] = {}
    if not parts:
        first = _profiles_page(profiles, paper, _Page())
    elif len(parts) == 1:
        first = _task_page(parts[0], _Page())
    else:
        first = _first_page(parts)
        for part in parts:
            files |= _task_page(part, _Page(f"{part.folder}/")).files()
    if parts and profiles:
        first.add(f"## {_COST}", f"[Memory, latency and operations]({PROFILES}/{README}), from `bench profile`.")
        files |= _profiles_page(profiles, paper, _Page(f"{PROFILES}/")).files()
    if paper and len(parts) > 1:
        first.add(f"## {_PAPER}", f"[Tables 1 to 5]({QUOTED}/{README}). {_NOT_REPRODUCED}")
        page = _Page(f"{QUOTED}/", [f"# {_PAPER}", _NOT_REPRODUCED])
        page.add_titled(page.folder, quoted_tables())
        files |= page.files()
    elif paper:
        first.add(f"## {_PAPER}", _NOT_REPRODUCED)
        first.add_titled(f"{QUOTED}/", quoted_tables(), "###")
    return first.files() | files


def _profiles_page(profiles: Sequence[Profile], paper: bool, page: _Page) -> _Page:
    page.add(f"# {_COST}", "Measured on fresh weights and one random input.")
    for number, profile in enumerate(profiles, 1):
        page.add_titled(f"{PROFILES}/{number}/", cost_tables(profile))
    if paper and (sheet := beside_the_paper([record for profile in profiles for record in profile])):
        page.add_titled(f"{PROFILES}/", [sheet])
    page.add_commands(record for profile in profiles for record in profile)
    return page


def _first_page(parts: Sequence[Part]) -> _Page:
    page = _Page(blocks=["# Canopy height uncertainty leaderboard"])
    standings = standings_of({part.folder: part.section for part in parts})
    if standings:
        _add_standings(page, standings)
    else:
        page.add("Each task has a page of its own, and figures of different tasks do not compare.")
    for kind, title in KINDS.items():
        if of_kind := [part for part in parts if part.section.task.data == kind and not part.section.task.transfer]:
            page.add(f"## {title.capitalize()}")
            page.add_list(_summary(part, standings) for part in of_kind)
    if transfers := [part for part in parts if part.section.task.transfer]:
        page.add("## Transfer", "Tested where or when they were not trained. These count in no table above.")
        for part in transfers:
            _add_transfer(page, part)
    note = NOT_COUNTS.format("a coverage is")
    if older := [part.folder for part in parts if any(note in e.first.record.notes for e in part.section.entries)]:
        page.add(markdown_text(f"Some results of {', '.join(older)} are older. {note}"))
    return page


def _add_transfer(page: _Page, part: Part) -> None:
    section = part.section
    link = f"[{markdown_text(section.task.name)}]({part.folder}/{README})"
    sentences = markdown_text(" ".join(transfer_sentences(section)))
    page.add(f"**{link}**, {KINDS[section.task.data]}, {extent(section)}. {sentences}")
    if _TRANSFER_FIGURE in part.figures:
        page.add(f"![Coverage on the source, on the target, and with local labels]({part.folder}/{_TRANSFER_FIGURE})")


def _add_standings(page: _Page, standings: Standings) -> None:
    page.add(f"**{markdown_text(standings.headline())}**")
    page.add_list(map(markdown_text, standings.limits()))
    page.add(f"![Skill against the forest and win rate of each method, with 95% intervals]({STANDINGS_FIGURE})")
    page.add_table("", standings.sheet())


def _summary(part: Part, standings: Standings | None) -> str:
    sentences = verdict(part.section)
    if standings and part.section.task.data == "real" and part.folder not in standings.tasks:
        sentences.append("It is not in the table above, which needs a forest to compare with and takes a task once.")
    link = f"[{markdown_text(part.section.task.name)}]({part.folder}/{README})"
    return f"**{link}**, {extent(part.section)}. {markdown_text(' '.join(sentences))}"


def _drawn_from(part: Part, file: str) -> str:
    if file not in part.shows:
        return ""
    names = [entry.name for entry in part.section.entries if entry.key in part.shows[file]]
    gone = ", and from results that have since been replaced or removed" if len(names) < len(part.shows[file]) else ""
    return f" Drawn from {listed(names)}{gone}."


def _task_page(part: Part, page: _Page) -> _Page:
    section, folder = part.section, f"{part.folder}/"
    page.add(f"# {markdown_text(heading(section))}", markdown_text(" ".join(verdict(section))))
    page.add(markdown_text(" ".join(transfer_sentences(section))), markdown_text(introduction(section)))
    if section.task.credit:
        page.add(f"Data: {markdown_text(section.task.credit)}")
    page.add_titled(folder, [*transfer_tables(section), ranking(section)])
    page.add_list(map(markdown_text, remarks(section)))
    page.add(_TERMS)
    page.add_titled(folder, supporting_tables(section))
    if by_bin := list(bin_tables(section)):
        page.add("## By bin")
    for sheet in by_bin:
        page.add(f"<details><summary>{markdown_text(sheet.title)}</summary>")
        page.add_table(folder, sheet)
        page.add("</details>")
    if part.figures:
        page.add("## Figures")
    for file, caption in part.figures.items():
        title = file.partition(".")[0].replace("-", " ")
        page.add(f"![{title}]({page.link(folder + file)})", markdown_text(caption + _drawn_from(part, file)))
    page.add_commands(seed.record for entry in section.entries for seed in entry.seeds)
    return page
