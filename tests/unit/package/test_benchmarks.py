"""The benchmarks' pages agree with their figures, and saving one row leaves the others alone."""

import json
import shutil

import pytest

from benchmarks.__main__ import NAMES
from benchmarks.clients import BARE, OURS
from benchmarks.rig import report, servers
from benchmarks.suites import headline


def block(page, name):
    return page.read_text("utf-8").split(f"<!-- {name} -->")[1].split(f"<!-- /{name} -->")[0].strip()


def test_the_pages_show_the_saved_figures():
    assert all(block(report.RESULTS, name) for name in NAMES)
    for name, record in json.loads(report.FIGURES.read_text()).items():
        assert block(report.RESULTS, name) == report.row_text(name, record)
    assert block(report.SUMMARY, "ratios") == report.ratios(report.saved_rows())
    assert block(report.SUMMARY, "behind") == report.behind(report.saved_rows())


def test_saving_a_row_changes_only_its_table(tmp_path, monkeypatch):
    for name in ("RESULTS", "FIGURES"):
        monkeypatch.setattr(report, name, tmp_path / shutil.copy(getattr(report, name), tmp_path))
    before = {name: block(report.RESULTS, name) for name in NAMES}
    costs = {OURS: 4, "obstore": 8, "opendal": 3, BARE: 1}
    clients = {client: {"cpu": cpu, "rounds": 9} for client, cpu in costs.items()}
    report.save_row("tls-upload", {"date": "2030-01-02", "machine": "a CPU", "versions": "1", "clients": clients})

    assert [name for name in NAMES if block(report.RESULTS, name) != before[name]] == ["tls-upload"]
    assert "2030-01-02: a CPU" in block(report.RESULTS, "tls-upload")
    row = headline.ROWS["tls-upload"]
    assert "0.75 times the speed of opendal" in report.behind({row: report.saved_rows()[row]})


@pytest.mark.parametrize(
    ("runs", "goes_on"), [([3.9], True), ([4.1], False), ([3, 1.9], True), ([3, 2.1], False)], ids=str
)
def test_only_a_peer_that_is_always_far_behind_the_best_peer_stops(runs, goes_on):
    costs = {OURS: [0.1] * len(runs), BARE: [0.1] * len(runs), "best": [1] * len(runs), "other": runs}
    assert servers.goes_on("other", costs, len(runs)) is goes_on
    assert servers.goes_on(OURS, costs | {OURS: [9] * len(runs)}, len(runs))
