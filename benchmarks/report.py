"""Writes a full run into the docs: the figures, what they were measured on, and the chart."""

import os
import platform
import re
from datetime import date
from importlib.metadata import version
from pathlib import Path

from . import headline
from .clients import MODULES, OURS

DOCS = Path(__file__).parent.parent / "docs"
_START, _END = "<!-- figures -->", "<!-- /figures -->"


def conditions(servers):
    model = re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text())
    cores = f"{len(os.sched_getaffinity(0))} cores of {model[1] if model else platform.machine()}"
    memory = os.sysconf("SC_PAGE_SIZE") * os.sysconf("SC_PHYS_PAGES") / 2**30
    return (
        f"Measured on {date.today()}: {cores}, {memory:.0f} GiB, Linux, Python {platform.python_version()}.\n"
        f"Versions: {', '.join(f'{name} {version(name)}' for name in (*MODULES, 'uvloop'))}.\n"
        f"Medians of interleaved rounds: {servers.rounds_for(headline.ROUNDS)} for the first two tables, "
        f"{servers.rounds_for(3)} for the rest. Long listings, cached identities and peak RSS by file size run once."
    )


def write_figures(text):
    """Replace what is between the markers."""
    page = DOCS / "performance.md"
    before, _, after = re.split(f"{_START}|{_END}", page.read_text("utf-8"))
    page.write_text(f"{before}{_START}\n\n{text}\n\n{_END}{after}", "utf-8")


def draw(measured):
    from matplotlib.figure import Figure

    figure = Figure(figsize=(8, 1.1 * len(measured) + 0.8), layout="constrained")
    figure.suptitle("Work per client CPU second (fastest peer = 1, longer is better)", fontweight="bold")
    panels = figure.subplots(len(measured), sharex=True, squeeze=False)[:, 0]
    for panel, (row, results) in zip(panels, measured.items(), strict=True):
        clients = sorted(results, key=lambda client: results[client]["cpu"], reverse=True)
        speeds = [headline.speed(results, client) for client in clients]
        bars = panel.barh(clients, speeds, color=["#1565c0" if client == OURS else "#b0b8c0" for client in clients])
        panel.bar_label(bars, fmt="%.2fx", padding=3, fontsize=9)
        panel.set_title(row.title, loc="left", fontsize=10, fontweight="bold", pad=3)
        panel.tick_params(length=0, labelsize=9, labelbottom=False)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
        panel.margins(x=0.1)
    figure.savefig(DOCS / "performance.png", dpi=130)
