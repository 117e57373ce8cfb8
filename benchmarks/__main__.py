"""Measure sts_sdk beside its peers. With no NAME and no --quick, also rewrite the figures and the chart in docs/."""

import argparse
import sys
import time

from .rig import report, servers
from .rig.worker import isolate
from .suites import far, fleet, flood, further, harness, headline, scripts, soak, syncing

SECTIONS = {
    "limits": far.limits,
    **further.SECTIONS,
    "scripts": scripts.scripts,
    "sync": syncing.sync,
    "harness": harness.harness,
}
NAMES = ["far", *headline.ROWS, *SECTIONS]
ALONE = {"soak": (soak.main, 300, 15), "flood": (flood.main, 10, 2), "fleet": (fleet.main, 10, 2)}  # seconds; if quick


def positive(text):
    if (number := int(text)) < 1:
        raise ValueError(text)
    return number


def parse():
    parser = argparse.ArgumentParser(prog="scripts/bench", description=__doc__)
    alone = f"Alone: {', '.join(ALONE)}, or serve, which keeps the servers up for a worker under a profiler"
    parser.add_argument("names", nargs="*", metavar="NAME", help=f"{', '.join(NAMES)}. {alone}")
    parser.add_argument("--quick", action="store_true", help="one short round, and smaller sizes")
    parser.add_argument("--rounds", type=positive, help="how many rounds a median is taken of")
    parser.add_argument("--seconds", type=positive, help="the length of soak (300), a flood (10) or serve (3600)")
    options = parser.parse_args()
    is_alone = len(options.names) == 1 and options.names[0] in (*ALONE, "serve")
    if not is_alone and (unknown := set(options.names) - set(NAMES)):
        parser.error(f"cannot run {', '.join(sorted(unknown))}: choose from {', '.join(NAMES)}. {alone}")
    if sys.platform != "linux":
        parser.error("the benchmarks need Linux, to pin processes and to read their memory")
    return options


def serve(seconds):
    with (
        servers.running() as running,
        running.large_object(headline.LARGE_MIB),
        running.large_object(far.MIB),
        running.small_files(),
    ):
        print(f"Up for {seconds} s, or until Ctrl-C. Run a worker, and see its --help:")
        print(f"{sys.executable} -m benchmarks.rig.worker {running.file} get sts-sdk --seconds 10", flush=True)
        time.sleep(seconds)


def compare(options):
    names, parts = options.names or NAMES, []

    def show(text):
        parts.append(text)
        print(text, end="\n\n", flush=True)

    with servers.running(options.rounds, options.quick) as running:
        show(report.conditions(running))
        if "far" in names:
            show(far.clock_table(measured_far := far.measure(running)))
        if measured := headline.measure(running, [headline.ROWS[name] for name in names if name in headline.ROWS]):
            for text in headline.tables(measured):
                show(text)
        for name in names:
            if name in SECTIONS:
                show(SECTIONS[name](running))
    if not options.names and not options.quick:
        report.write_figures("\n\n".join(parts))
        report.draw(measured_far, measured)


def main():
    options = parse()
    isolate()
    if options.names and options.names[0] in ALONE:
        run, usual, quick = ALONE[options.names[0]]
        run(options.seconds or (quick if options.quick else usual))
    elif options.names == ["serve"]:
        serve(options.seconds or 3600)
    else:
        compare(options)


if __name__ == "__main__":
    try:
        main()
    except KeyboardInterrupt:
        sys.exit(130)
