"""Times thalweg beside its peers, prints a table for each suite and saves the results as JSON."""

import argparse
import dataclasses
import importlib
import importlib.metadata
import json
import math
from pathlib import Path

from thalweg._config import configuration

from . import harness
from .harness import Result, duration, geometric_mean

SUITES = (
    "epochs",
    "steps",
    "fits",
    "classes",
    "narrow",
    "least_squares",
    "predictions",
    "sparse",
    "kinks",
    "lasso",
    "streams",
    "cluster",
    "minimize",
    "survey",
    "limits",
    "cores",
)
PEERS = (
    "torch",
    "jax",
    "optax",
    "scikit-learn-intelex",
    "glum",
    "celer",
    "skglm",
    "rehline",
    "statsmodels",
    "cyanure",
    "snapml",
    "vowpalwabbit",
    "dask",
    "dask-ml",
)

HEADER = "| case | thalweg | fastest peer | its time | ratio | notes |\n" + "|---" * 6 + "|"


def environment() -> dict[str, str]:
    import cpuinfo

    versions = {d.name: d.version for d in importlib.metadata.distributions() if d.name in PEERS}
    return {"cpu": cpuinfo.get_cpu_info()["brand_raw"], **configuration(), **versions}


def row(result: Result) -> str:
    peer = result.fastest
    versus = (
        f"{peer} | {duration(result.peers[peer])} | {result.ratio:.1f}×" if peer else "none | | "
    )
    notes = ", ".join(f"{name}: {value}" for name, value in result.notes.items())
    return f"| {result.case} | {duration(result.seconds)} | {versus} | {notes} |"


def summary(results: list[Result]) -> str:
    ratios = [result.ratio for result in results if result.ratio]
    if not ratios:
        return ""
    ahead = sum(ratio >= 2 for ratio in ratios)
    return (
        f"Geometric mean {geometric_mean(ratios):.1f}×, worst {min(ratios):.2f}×; "
        f"{ahead} of {len(ratios)} cases are at least 2× ahead."
    )


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m bench", description=__doc__)
    parser.add_argument("suites", nargs="*", metavar="suite", help=f"any of: {', '.join(SUITES)}")
    parser.add_argument("--quick", action="store_true", help="a few cases each, in about 2 minutes")
    parser.add_argument("--json", type=Path, default=Path("bench-results.json"))
    arguments = parser.parse_args()
    if unknown := set(arguments.suites) - set(SUITES):
        parser.error(f"unknown suites: {', '.join(sorted(unknown))}")
    report = {"environment": environment(), "quick": arguments.quick, "suites": {}}
    print(", ".join(f"{name} {value}" for name, value in report["environment"].items()))
    for name in arguments.suites or SUITES:
        suite = importlib.import_module(f"bench.{name}")
        print(f"\n## {suite.__doc__.splitlines()[0]}\n")
        print(HEADER)
        results = []
        for result in suite.run(arguments.quick):
            results.append(result)
            print(row(result), flush=True)
        print("\n" + summary(results))
        for result in results:
            result.peers = {k: v if v < math.inf else None for k, v in result.peers.items()}
        report["suites"][name] = [dataclasses.asdict(result) for result in results]
        report["skipped"] = sorted(harness.skipped)
        arguments.json.write_text(json.dumps(report, indent=1, default=float))
    if harness.skipped:
        print(f"\nSkipped, as they are not installed or set: {', '.join(sorted(harness.skipped))}")


if __name__ == "__main__":
    main()
