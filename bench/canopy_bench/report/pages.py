"""A leaderboard's text files follow from its records alone."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

from canopy_bench.core.text import markdown_text, printable
from canopy_bench.report.board import PROFILES, Board, Page
from canopy_bench.report.cost_tables import cost_tables
from canopy_bench.report.entries import KINDS, Section
from canopy_bench.report.overview import extent, heading, introduction, remarks, supporting_tables
from canopy_bench.report.paper import CITATION, beside_the_paper, quoted_tables
from canopy_bench.report.questions import answers, answers_by_task
from canopy_bench.report.score_tables import bin_tables, ranking
from canopy_bench.report.standings import Standings
from canopy_bench.report.table import Table
from canopy_bench.report.transfer import transfer_sentences, transfer_tables
from canopy_bench.report.verdict import listed, scope, verdict
from canopy_bench.results.folder import folder_name
from canopy_bench.results.migration import NOT_COUNTS
from canopy_bench.results.profiles import Profile
from canopy_bench.results.record import Measured, Record

README = "README.md"
QUOTED = "quoted"
SUBMISSIONS = "submissions"
STANDINGS_FIGURE = "standings.png"
_TRANSFER_FIGURE = "transfer.png"
_PAPER = "The paper (quoted)"
_COST = "Cost without a task"
_NOT_REPRODUCED = (
    f"Quoted from {CITATION}. Its imagery and weights are not published, so its figures were not reproduced here."
)
_OF_THEIR_SITES = (
    "Each line speaks of its own labelled ground and, without repeats, only of the models that were fitted."
)
_TERMS = """EC is the share of labels at or below a quantile, and PICP the share inside an interval: each should equal
its level. `+shift` was trained with the shift loss, `+full` with its whole backbone, and `+conformal` was recalibrated
on labels that it had not learnt from. `forest` is a quantile regression forest, and `blend` combines it with networks.
`climatology` predicts the training labels' quantiles everywhere; `oracle` is the simulator's own truth. A dash was not
measured, or does not apply."""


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
        for table in (table for table in tables if not table.is_empty):
            self.add(f"{level} {markdown_text(table.title)}")
            self.add_table(folder, table)

    def add_folded(self, folder: str, table: Table) -> None:
        if not table.is_empty:
            self.add(f"<details><summary>{markdown_text(table.title)}</summary>")
            self.add_table(folder, table)
            self.add("</details>")

    def add_commands(self, records: Iterable[Measured], lead: str = "## Reproduce") -> None:
        if commands := {record.command for record in records if record.command}:
            lines = "\n".join(sorted(map(printable, commands)))
            fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", lines))])
            self.add(lead, f"{fence}sh\n{lines}\n{fence}")

    def add_sources(self, records: Iterable[Record]) -> None:
        """Show each submitted method with its code, and the command that reproduces it."""
        submitted = [record for record in records if record.sources]
        self.add("## Submitted methods" if submitted else "")
        for method in sorted({record.model.base for record in submitted}):
            own = [record for record in submitted if record.model.base == method]
            sources = ", ".join(map(self._source, sorted({source for record in own for source in record.sources})))
            self.add(f"**{markdown_text(method)}** is from {sources}.")
            self.add_commands(own, "")

    def _source(self, source: str) -> str:
        is_our_copy = re.fullmatch(rf"{SUBMISSIONS}(/\w[\w+.-]*)+", source)
        return f"[{markdown_text(source)}]({self.link(source)})" if is_our_copy else markdown_text(source)

    def link(self, path: str) -> str:
        return path.removeprefix(self.folder) if path.startswith(self.folder) else f"../{path}"

    def files(self) -> dict[str, str]:
        footer = f"<sub>Written by `bench leaderboard` from the files in [records]({self.link('records')}).</sub>"
        return {**self.exports, self.folder + README: "\n\n".join([*self.blocks, footer]) + "\n"}


def text_files(board: Board) -> dict[str, str]:
    """Give contents by path. One task, or profiles alone, make one README; several get one each, behind a first."""
    pages, profiles, paper = board.pages, board.profiles, board.manifest.paper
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
    standings = Standings.of({page.folder: page.section for page in pages})
    if standings.tasks:
        _add_standings(text, standings)
    else:
        text.add("Each task has a page of its own, and figures of different tasks do not compare.")
    for kind, title in KINDS.items():
        if of_kind := [page for page in pages if page.section.task.data == kind and not page.section.task.transfer]:
            text.add(f"## {title.capitalize()}", _OF_THEIR_SITES)
            text.add_list(_summary(page, standings) for page in of_kind)
    if transfers := [page for page in pages if page.section.task.transfer]:
        text.add("## Transfer", "These were tested on a new place or year, and count in no table above.")
        for page in transfers:
            _add_transfer(text, page)
    text.add_sources(entry.record for page in pages for entry in page.section.entries)
    if older := [page.folder for page in pages if any(NOT_COUNTS in r.record.notes for r in page.section.results)]:
        text.add(markdown_text(f"Some results of {', '.join(older)} are from an earlier release. {NOT_COUNTS}"))
    return text


def _add_transfer(text: _Markdown, page: Page) -> None:
    section = page.section
    sentences = markdown_text(" ".join(transfer_sentences(section)))
    text.add(f"{_link_to(page)}, {KINDS[section.task.data]}, {extent(section)}. {sentences}")
    if _TRANSFER_FIGURE in page.figures:
        text.add(f"![Coverage on the source, on the target, and with local labels]({page.folder}/{_TRANSFER_FIGURE})")


def _add_standings(text: _Markdown, standings: Standings) -> None:
    text.add(f"**{markdown_text(standings.headline())}**")
    text.add_table("", standings.table())
    text.add_list(map(markdown_text, standings.limits()))
    text.add(f"![Each method's WIS against the forest's, over tasks and on each]({STANDINGS_FIGURE})")
    text.add_folded("", standings.by_task(intervals=True))
    if found := answers(standings.tasks):
        text.add("## The paper's questions, on real data")
        text.add_list(f"**{answer.question}** {markdown_text(answer.sentence)}" for answer in found)
        text.add("These intervals speak of new sites, with tasks as the unit. Those of one sentence hold together.")
        text.add_folded("", answers_by_task(found, standings.tasks))


def _summary(page: Page, standings: Standings) -> str:
    sentences = verdict(page.section)
    if standings.tasks and page.section.task.data == "real" and page.folder not in standings.tasks:
        sentences.append(
            "It is not in the standings, which take each site once and need a forest of the newest release."
        )
    return f"{_link_to(page)}, {extent(page.section)}. {markdown_text(' '.join(sentences))}"


def _link_to(page: Page) -> str:
    return f"**[{markdown_text(page.section.task.name)}]({page.folder}/{README})**"


def _drawn_from(section: Section, shows: frozenset[str]) -> str:
    if shows == section.keys:
        return ""
    names = [entry.name for entry in section.entries if entry.key in shows]
    gone = ", and from results that have since been replaced or removed" if len(names) < len(shows) else ""
    return f" Drawn from {listed(names)}{gone}."


def _task_page(page: Page, text: _Markdown) -> _Markdown:
    section, folder = page.section, f"{page.folder}/"
    text.add(f"# {markdown_text(heading(section))}", markdown_text(" ".join(verdict(section))))
    text.add(markdown_text(" ".join([*transfer_sentences(section), *scope(section)])))
    text.add(markdown_text(introduction(section)))
    if section.task.credit:
        text.add(f"Data: {markdown_text(section.task.credit)}")
    text.add_titled(folder, [*transfer_tables(section), ranking(section)])
    main = remarks(Section(section.raw or section.entries))
    text.add_list(map(markdown_text, main))
    if section.raw and (conformal := [entry for entry in section.entries if entry.model.conformal]):
        text.add("<details><summary>Notes on the recalibrations</summary>")
        text.add_list(markdown_text(remark) for remark in remarks(Section(conformal)) if remark not in main)
        text.add("</details>")
    text.add(_TERMS)
    text.add_titled(folder, supporting_tables(section))
    if by_bin := list(bin_tables(section)):
        text.add("## By bin")
    for table in by_bin:
        text.add_folded(folder, table)
    if page.figures:
        text.add("## Figures")
    for file, (_, caption, shows) in page.figures.items():
        title = file.partition(".")[0].replace("-", " ")
        text.add(f"![{title}]({text.link(folder + file)})", markdown_text(caption + _drawn_from(section, shows)))
    text.add_sources(entry.record for entry in section.entries)
    text.add_commands(result.record for result in section.results)
    return text
