"""Writes a full run into the docs: the figures, what they were measured on, and the chart."""

import os
import platform
import re
from datetime import date
from importlib.metadata import version
from pathlib import Path

from ..clients import MODULES, OURS
from ..suites import far, headline

DOCS = Path(__file__).parents[2] / "docs"
_START, _END = "<!-- figures -->", "<!-- /figures -->"


def conditions(servers):
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"Measured on {date.today()}: {cores}, {memory:.0f} GiB, Linux, Python {platform.python_version()}.\n"
        f"Versions: {', '.join(f'{name} {version(name)}' for name in (*MODULES, 'awscrt', 's3fs', 'uvloop'))}.\n"
        f"Medians of interleaved rounds: {servers.rounds_for(far.ROUNDS)} for the far rows, "
        f"{servers.rounds_for(headline.ROUNDS)} for the next two tables, the blocking clients and moto, "
        f"{servers.rounds_for(3)} for the rest. Sizes, counts and the cases of widening are measured once."
    )


def write_figures(text):
    """Replace what is between the markers."""
    page = DOCS / "performance.md"
    before, _, after = re.split(f"{_START}|{_END}", page.read_text("utf-8"))
    page.write_text(f"{before}{_START}\n\n{text}\n\n{_END}{after}", "utf-8")


def draw(measured_far, measured):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(11, 1.0 * len(measured) + 0.8), layout="constrained")
    left, right = figure.subfigures(1, 2)
    _draw_column(left, "Speed on the clock, 50 ms from the store", measured_far, far.speed)
    _draw_column(right, "Work per client CPU second", measured, headline.speed)
    figure.supxlabel("The fastest peer of the same run is 1. Longer is better.", fontsize=10)
    figure.savefig(DOCS / "performance.png", dpi=110)


def _draw_column(column, title, measured, speed):
    column.suptitle(title, fontweight="bold")
    heights = [len(results) for results in measured.values()]
    panels = column.subplots(len(measured), sharex=True, squeeze=False, height_ratios=heights)[:, 0]
    for panel, (row, results) in zip(panels, measured.items(), strict=True):
        clients = sorted(results, key=lambda client: speed(results, client))
        speeds = [speed(results, client) for client in clients]
        bars = panel.barh(clients, speeds, color=["#1565c0" if client == OURS else "#b0b8c0" for client in clients])
        panel.bar_label(bars, fmt="%.2fx", padding=3, fontsize=9)
        panel.set_title(row.title, loc="left", fontsize=10, fontweight="bold", pad=3)
        panel.tick_params(length=0, labelsize=9, labelbottom=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.margins(x=0.15)
