"""Writes measurements into results.md, and from the rows' figures the ratios and the chart in docs/."""

import json
import os
import platform
import re
from datetime import date
from importlib.metadata import version
from pathlib import Path

from ..clients import BARE, MODULES, OURS, UNCHECKED
from ..suites import headline
from .tables import grid

_ROOT = Path(__file__).parents[2]
RESULTS, FIGURES = _ROOT / "benchmarks/results.md", _ROOT / "benchmarks/results.json"
SUMMARY, CHART = _ROOT / "docs/reference/performance.md", _ROOT / "docs/reference/performance.png"


def machine():
    """SHA instructions make SHA-256 several times cheaper, which changes every ratio of uploads."""
    info = Path("/proc/cpuinfo").read_text()
    model = re.search(r"model name\s*: (.+)", info)
    sha = "with" if re.search(r"\b(sha_ni|sha2)\b", info) else "without"
    cores = len(os.sched_getaffinity(0))
    return f"{cores} cores of {model[1] if model else platform.machine()}, {sha} SHA instructions"


def conditions(named):
    """With the versions of the packages that are in `named`, which is a text or a collection."""
    packages = [name for name in (*MODULES, "awscrt", "s3fs") if name == OURS or name in named]
    versions = [f"Python {platform.python_version()}", *[f"{name} {version(name)}" for name in packages]]
    return {"date": str(date.today()), "machine": machine(), "versions": ", ".join(versions)}


def caption(record):
    return f"Measured on {record['date']}: {record['machine']}. {record['versions']}.{_note(record)}"


def _note(record):
    """Written by hand into results.json, on figures that a later change has outdated. A new run drops it."""
    return f" {record['note']}" if "note" in record else ""


def replace_block(page, name, text):
    """Replace what is between `<!-- name -->` and `<!-- /name -->`."""
    start, end = f"<!-- {name} -->", f"<!-- /{name} -->"
    before, _, after = re.split(f"{start}|{end}", page.read_text("utf-8"))
    page.write_text(f"{before}{start}\n\n{text}\n\n{end}{after}", "utf-8")


def row_text(name, record):
    return f"{headline.full_table(headline.ROWS[name], record['clients'])}\n\n{caption(record)}"


def save_row(name, record):
    records = json.loads(FIGURES.read_text()) | {name: record}
    FIGURES.write_text(json.dumps(records, indent=1, sort_keys=True) + "\n")
    replace_block(RESULTS, name, row_text(name, record))


def saved_rows():
    records = json.loads(FIGURES.read_text())
    return {row: records[name] for name, row in headline.ROWS.items() if name in records}


def summarize():
    saved = saved_rows()
    replace_block(SUMMARY, "ratios", ratios(saved))
    replace_block(SUMMARY, "behind", behind(saved))
    _draw({row: record["clients"] for row, record in saved.items() if UNCHECKED not in row.clients})


def ratios(saved):
    def run_of(record):
        return f"{record['date']}, on {record['machine']}.{_note(record)}"

    runs = sorted(set(map(run_of, saved.values())), reverse=True)
    marks = {run: chr(ord("A") + number) for number, run in enumerate(runs)}
    lines = [
        [
            row.work,
            row.against,
            "Elapsed time" if row.is_far else "CPU time",
            f"{headline.lead(row, record['clients']):.2f}×",  # noqa: RUF001
            headline.rival(row, record["clients"]),
            marks[run_of(record)],
        ]
        for row, record in saved.items()
    ]
    legend = "\n".join(f"- Run {mark}: {run}" for run, mark in marks.items())
    return f"{grid(['Work', 'Against', 'By', 'Our speed', 'Beside', 'Run'], lines)}\n\n{legend}"


def behind(saved):
    return "\n".join(
        f"- **{row.work}** ({row.against}) runs at {lead:.2f} times the speed of {headline.rival(row, results)}."
        for row, record in saved.items()
        if (lead := headline.lead(row, results := record["clients"])) < 1
    )


def _draw(measured):
    from matplotlib.figure import Figure

    groups = {
        "Small calls, per CPU second": lambda row: not row.is_far and not row.mib,
        "Large files, per CPU second": lambda row: not row.is_far and row.mib,
        "Far transfers, by elapsed time": lambda row: row.is_far,
    }
    figure = Figure(figsize=(15, 8), layout="constrained")
    for column, (title, belongs) in zip(figure.subfigures(1, len(groups)), groups.items(), strict=True):
        _draw_column(column, title, {row: results for row, results in measured.items() if belongs(row)})
    figure.supxlabel("The fastest peer of the same run is 1. Longer is better.", fontsize=10)
    figure.savefig(CHART, dpi=100)


def _draw_column(column, title, measured):
    column.suptitle(title, fontweight="bold")
    heights = [len(results) for results in measured.values()]
    panels = column.subplots(len(measured), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (row, results) in zip(panels, measured.items(), strict=True):
        clients = sorted(set(results) - {BARE}, key=lambda client: -results[client][row.cost])
        speeds = [headline.lead(row, results) / headline.lead(row, results, client) for client in clients]
        bars = panel.barh(clients, speeds, color=["#1565c0" if client == OURS else "#b0b8c0" for client in clients])
        panel.bar_label(bars, fmt="%.2fx", padding=3, fontsize=9)
        panel.set_title(row.title, loc="left", fontsize=9, fontweight="bold", pad=3)
        panel.tick_params(length=0, labelsize=9, labelbottom=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.margins(x=0.15)
