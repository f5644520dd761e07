"""Writes the tables, figures and HTML page of a results directory."""

import base64
import json
import logging
from dataclasses import dataclass
from importlib.resources import files
from pathlib import Path

import pandas as pd
from jinja2 import StrictUndefined, Template
from joblib import effective_n_jobs

from evometric.data.tables.csv_output import format_csv
from evometric.exceptions import StorageError
from evometric.report.answer import BEST_MARK, Answer
from evometric.report.figures import plan_figures
from evometric.report.intensity import describe_intensity_difference
from evometric.report.iohprofiler import build_iohprofiler_files
from evometric.report.latex import (
    format_answer_latex,
    format_overview_latex,
    format_summary_latex,
    format_wins_latex,
)
from evometric.report.overview import Overview, build_overviews
from evometric.report.rendering import RenderedFigure, start_rendering
from evometric.report.summary import Summary, build_pressure_table, build_wins_table
from evometric.study.anytime import Anytime, has_anytime
from evometric.study.conclusions import (
    ComparisonResult,
    compare_study,
    describe_control,
    describe_unconverged_runs,
)
from evometric.study.factors import Panel, build_panels, group_by_setting
from evometric.study.manifest import replace_report
from evometric.study.results import Study
from evometric.study.store import CONTROL_DIRECTORY, find_control_manifest

logger = logging.getLogger(__name__)

_STATISTICS_LABELS = ["group", "subject", "first", "second"]


@dataclass
class Section:
    """The comparisons and tables of one panel. A section across datasets has no tables."""

    title: str
    comparisons: list[ComparisonResult]
    table: pd.DataFrame | None = None
    wins: pd.DataFrame | None = None
    pressure: pd.DataFrame | None = None
    anytime: pd.DataFrame | None = None


@dataclass(frozen=True)
class Report:
    directory: Path
    results: pd.DataFrame
    answers: list[Answer]  # One, unless a factor changes what the held-out result means.
    notes: list[str]  # What qualifies the answers.
    overviews: list[Overview]
    sections: list[Section]


def write_report(directory: Path) -> Report:
    """Write every file that is derived from the stored runs."""
    study = Study.load(directory)
    if study.results.empty:
        raise StorageError(
            f"The results directory {directory} has no finished runs. Run its config first."
        )
    panels = list(build_panels(study))
    core_count = effective_n_jobs(study.manifest.config.get("n_jobs") or -1)
    tables_cost = 2 * len(panels)  # A panel's tables take as long as two plots.
    with start_rendering(plan_figures(panels), core_count, tables_cost) as finish_rendering:
        report, file_contents = _build_tables(directory, study, panels)
        figures = finish_rendering()
    for figure in figures:
        file_contents[f"{figure.stem}.png"] = figure.png
        file_contents[f"{figure.stem}.pdf"] = figure.pdf
    file_contents["report.html"] = _render_page(report, study, figures).encode()
    replace_report(directory, file_contents)
    logger.info("Wrote %d report files to %s", len(file_contents), directory)
    return report


def _build_tables(
    directory: Path, study: Study, panels: list[Panel]
) -> tuple[Report, dict[str, bytes]]:
    """Return the report, and the content of its files other than the figures and the page."""
    groups = group_by_setting(panels)
    answers = list(map(Answer.from_panels, groups))
    overviews = [overview for group in groups for overview in build_overviews(group)]
    anytimes = [(panel, Anytime.from_panel(panel)) for panel in panels if has_anytime(panel)]
    comparisons = compare_study(panels)
    titles = [*(answer.title for answer in answers), *(panel.title for panel in panels)]
    sections = {title: Section(title, []) for title in titles}
    for comparison in comparisons:
        sections[comparison.group].comparisons.append(comparison)
    anytime_tables = []
    for panel, anytime in anytimes:
        table = sections[panel.title].anytime = anytime.build_table()
        labels = pd.DataFrame({"dataset": panel.dataset, "setting": panel.setting}, table.index)
        anytime_tables.append(labels.join(table))
    summary_latex, wins_latex = zip(
        *(_populate_section(sections[panel.title], panel) for panel in panels), strict=True
    )
    tables = {
        "overview.csv": [overview.build_csv_table() for overview in overviews],
        "anytime.csv": anytime_tables,
        "statistics.csv": list(map(_label_statistics, comparisons)),
    }
    latex_tables = {
        "ranking.tex": list(map(format_answer_latex, answers)),
        "table.tex": list(summary_latex),
        "wins.tex": list(wins_latex),
    }
    for overview in overviews:
        is_fitness = overview.name == "fitness" and study.has_data
        name = "overview-fitness.tex" if is_fitness else "overview.tex"
        latex_tables.setdefault(name, []).append(format_overview_latex(overview))
    file_contents = _build_csv_files(study) | build_iohprofiler_files(anytimes)
    for name, parts in tables.items():
        if parts:
            file_contents[name] = format_csv(pd.concat(parts, ignore_index=True)).encode()
    file_contents |= {name: "\n".join(parts).encode() for name, parts in latex_tables.items()}
    notes = _collect_notes(directory, study, panels)
    report = Report(directory, study.results, answers, notes, overviews, list(sections.values()))
    return report, file_contents


def _label_statistics(comparison: ComparisonResult) -> pd.DataFrame:
    table = comparison.statistics.assign(group=comparison.group, subject=comparison.subject)
    return table.reindex(columns=list(dict.fromkeys([*_STATISTICS_LABELS, *table])))


def _collect_notes(directory: Path, study: Study, panels: list[Panel]) -> list[str]:
    """Return the report's notes. This also writes the tables of the control."""
    notes = [describe_intensity_difference(panels), describe_unconverged_runs(panels)]
    if study.manifest.config["control"] and find_control_manifest(directory):
        control_study = Study.load(directory / CONTROL_DIRECTORY)
        replace_report(directory / CONTROL_DIRECTORY, _build_csv_files(control_study))
        notes.insert(0, describe_control(control_study))
    if missing_count := len(study.manifest.runs) - len(study.results):
        subject = "run failed or is" if missing_count == 1 else "runs failed or are"
        notes.insert(
            0,
            f"{missing_count} planned {subject} not finished. Tests use only the splits that "
            "every method finished.",
        )
    return list(filter(None, notes))


def _populate_section(section: Section, panel: Panel) -> tuple[str, str]:
    """Set the tables of `section` from `panel`, and return the summary and the wins as LaTeX."""
    significant_pairs = {
        pair
        for comparison in section.comparisons
        if comparison.column == panel.study.held_out_column
        for pair in comparison.wins
    }
    summary = Summary.from_panel(panel)
    section.table = summary.table
    section.wins = build_wins_table(panel, significant_pairs)
    section.pressure = build_pressure_table(panel)
    summary_latex = format_summary_latex(panel.title, summary, significant_pairs)
    return summary_latex, format_wins_latex(panel.title, section.wins)


def _build_csv_files(study: Study) -> dict[str, bytes]:
    front_files = {"fronts.csv": format_csv(study.fronts).encode()} if len(study.fronts) else {}
    return front_files | {
        "results.csv": format_csv(study.results).encode(),
        "history.csv": format_csv(study.history).encode(),
    }


def _render_page(report: Report, study: Study, figures: list[RenderedFigure]) -> str:
    template_source = files(__package__).joinpath("page.html").read_text("utf-8")
    study_setup = study.manifest.model_dump(include={"config", "conditions", "versions"})
    template = Template(
        template_source, autoescape=True, trim_blocks=True, undefined=StrictUndefined
    )
    page_html: str = template.render(
        name=report.directory.resolve().name,
        report=report,
        best_mark=BEST_MARK,
        is_index_study=study.is_index_study,
        has_data=study.has_data,
        has_search_cost=study.has_data and study.results["search_cost"].notna().any(),
        figures=figures,
        encode_image=lambda png: base64.b64encode(png).decode(),
        setup=json.dumps(study_setup, indent=1),
    )
    return page_html
