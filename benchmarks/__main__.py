"""Measure sts_sdk beside its peers, and print the tables."""

import argparse
import asyncio
import sys
import time
from contextlib import ExitStack
from functools import cache

from .clients import OURS
from .rig import report, servers
from .rig.worker import isolate
from .suites import access, fairness, far, fleet, flood, further, harness, headline, links, scripts, soak, syncing

SECTIONS = {
    "limits": far.limits,
    **further.SECTIONS,
    "scripts": scripts.scripts,
    "sync": syncing.sync,
    "harness": harness.harness,
}
# These start servers of their own, and run only when they are named.
ON_REQUEST = {
    "flood": lambda options: flood.main(options.seconds or (2 if options.quick else 10)),
    "fleet": lambda options: fleet.main(options.seconds or (2 if options.quick else 10)),
    "soak": lambda options: soak.main(options.seconds or (15 if options.quick else 300)),
    "links": lambda options: asyncio.run(links.main(50 if options.quick else 500, options.rounds or 21)),
    "access": lambda options: asyncio.run(access.main(30 if options.quick else 300, options.rounds or 19)),
    "fairness": lambda options: fairness.main(scale=0.1 if options.quick else 1),
}
NAMES = [*headline.ROWS, *SECTIONS, *ON_REQUEST]


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    choices = f"{', '.join(NAMES)}. Or serve alone, which keeps the servers up for a worker under a profiler"
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{choices}. By default, all before flood")
    parser.add_argument("--save", action="store_true", help="rewrite these tables, and the ratios and chart in docs/")
    parser.add_argument("--peer", action="append", dest="peers", help="leave a row's other peers out; can be repeated")
    parser.add_argument("--quick", action="store_true", help="one short round, and smaller sizes")
    parser.add_argument("--rounds", type=positive, help="how many rounds a median is taken of")
    parser.add_argument("--seconds", type=positive, help="the length of soak (300), a flood (10) or serve (3600)")
    options = parser.parse_args()
    if options.names != ["serve"] and (unknown := set(options.names) - set(NAMES)):
        parser.error(f"cannot run {', '.join(sorted(unknown))}: choose from {choices}")
    options.names = options.names or [*headline.ROWS, *SECTIONS]
    if options.save and (options.quick or options.peers):
        parser.error("--save needs the full sizes and every peer: leave out --quick and --peer")
    for name, row in headline.ROWS.items():
        if name in options.names and options.peers and not set(options.peers) & set(row.clients[1:]):
            parser.error(f"{name} has none of those peers: choose from {', '.join(row.clients[1:])}")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux, to pin processes and to read their memory")
    return options


def serve(seconds):
    with servers.running() as running, running.large_object(headline.LARGE_MIB), running.large_object(headline.FAR_MIB):
        running.store_small_files()
        print(f"Up for {seconds} s, or until Ctrl-C. Run a worker, and see its --help:")
        print(f"{sys.executable} -m benchmarks.rig.worker {running.file} get sts-sdk --seconds 10", flush=True)
        time.sleep(seconds)


def run(name, options, running):
    """Measure one table. It is saved at once, so that a run which is cut short loses no other."""
    if name in headline.ROWS:
        results = headline.measure(running(), headline.ROWS[name])
        record = report.conditions(results) | {"clients": results}
        if options.save:
            report.save_row(name, record)
            report.summarize()
        return report.row_text(name, record)
    if name in SECTIONS:
        running().rounds_used.clear()
        text = SECTIONS[name](running())
        rounds = " or ".join(map(str, sorted(running().rounds_used)))
        text += f"\n\n{report.caption(report.conditions(text))} Rounds: {rounds}."
    else:
        text = f"{ON_REQUEST[name](options)}\n\n{report.caption(report.conditions([OURS]))}"
    if options.save:
        report.replace_block(report.RESULTS, name, text)
    return text


def main():
    options = parse()
    isolate()
    if options.names == ["serve"]:
        return serve(options.seconds or 3600)
    with ExitStack() as stack:
        running = cache(lambda: stack.enter_context(servers.running(options.rounds, options.quick, options.peers)))
        for name in options.names:
            started = time.monotonic()
            print(run(name, options, running), end="\n\n", flush=True)
            print(f"{name} took {time.monotonic() - started:.0f} s", file=sys.stderr)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
