"""Stair 3 on simulated Parquet rows, against DuckDB's bare GROUP BY for count, mean and variance.

    python benchmarks/beyond_memory.py [--rows 100000000] [--groups 100000] [--rounds 3]

Each run is a new process, and the two take turns. `seconds` runs from the path to the answer, on
the first call; `import_seconds` is what the process spent on imports before it. The last line
compares the medians, after checking our sigma against the one that the bare query implies.
"""

import argparse
import json
import resource
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from typing import Any

ROWS_PER_FILE = 10_000_000


def simulate(folder: Path, rows: int, groups: int) -> None:
    """Groups come in random order, which is the hard case for an aggregation."""
    import numpy as np
    import pyarrow as pa
    import pyarrow.parquet

    rng = np.random.default_rng(0)
    means = rng.normal(50, 3, groups)
    for start in range(0, rows, ROWS_PER_FILE):
        group = rng.integers(0, groups, min(ROWS_PER_FILE, rows - start), np.int32)
        table = pa.table({"g": group, "y": rng.normal(means[group], 5)})
        pyarrow.parquet.write_table(table, folder / f"{start:012}.parquet")


def ours() -> Any:
    import duckdb  # noqa: F401  (imported here so that neither side's time includes imports)
    import narwhals  # noqa: F401
    import pymc  # noqa: F401

    import bayes_ladder as bl

    fit, spec = bl.fit, bl.normal_normal("y", "g")
    return lambda pattern: float(fit(spec, pattern, "ml2").point["sigma"])


def bare() -> Any:
    import duckdb
    import numpy as np

    def run(pattern: str) -> float:
        connection = duckdb.connect(config={"autoinstall_known_extensions": False})
        connection.execute("SET enable_progress_bar = false")
        query = "SELECT g, count(*) n, avg(y), var_samp(y) v FROM read_parquet(?) GROUP BY g"
        found = connection.execute(query, [pattern]).fetchnumpy()
        return float(np.sqrt(np.ma.average(found["v"], weights=found["n"] - 1)))

    return run


CONTENDERS = {"bayes_ladder": ours, "duckdb": bare}


def measure(name: str, pattern: str) -> dict[str, Any]:
    started = time.perf_counter()
    run = CONTENDERS[name]()
    imported = time.perf_counter()
    sigma = run(pattern)
    seconds = time.perf_counter() - imported
    unit = 1 if sys.platform == "darwin" else 1024
    return {
        "contender": name,
        "seconds": round(seconds, 3),
        "import_seconds": round(imported - started, 3),
        "peak_mib": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 2**20),
        "sigma": sigma,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=100_000_000)
    parser.add_argument("--groups", type=int, default=100_000)
    parser.add_argument("--rounds", type=int, default=3)
    parser.add_argument("--child", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    size = {"rows": options.rows, "groups": options.groups}
    if options.child:
        task, place = options.child
        if task == "simulate":
            simulate(Path(place), **size)
        else:
            print(json.dumps(size | measure(task, place)))
        return
    results: dict[str, list[dict[str, Any]]] = {name: [] for name in CONTENDERS}
    command = [sys.executable, __file__, *sys.argv[1:], "--child"]
    with tempfile.TemporaryDirectory() as folder:
        # In a child too, since a process inherits its parent's peak memory.
        subprocess.run([*command, "simulate", folder], check=True)
        for name in [*CONTENDERS] * options.rounds:
            line = subprocess.check_output([*command, name, f"{folder}/*.parquet"], text=True)
            results[name].append(json.loads(line))
            print(line, end="", flush=True)
    mine, theirs = results.values()
    if abs(mine[0]["sigma"] / theirs[0]["sigma"] - 1) > 1e-3:
        raise SystemExit("The two estimates of sigma disagree, so the times do not count.")
    seconds = [statistics.median(run["seconds"] for run in runs) for runs in (mine, theirs)]
    peak = max(run["peak_mib"] for run in mine)
    print(json.dumps(size | {"time_ratio": round(seconds[0] / seconds[1], 2), "peak_mib": peak}))


if __name__ == "__main__":
    main()
