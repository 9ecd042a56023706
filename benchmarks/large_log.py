"""Reading a generated Parquet log through each engine, beside DuckDB's bare group-by.

    python -m benchmarks.large_log speed --events 500e6 --pairs 200e3 --memory-gb 3
    python -m benchmarks.large_log memory --events 20e6 --pairs 200e3

`speed` compares wall times under a memory limit. `memory` compares the peak memory of
two logs with the same pairs, one with a hundredth of the events. Each measurement runs
in a new process. Linux only. The files are written to --directory, and then deleted.
"""

import argparse
import resource
import tempfile
import time
from pathlib import Path

import duckdb

import skbip
from benchmarks.harness import run_in_new_process

ENGINES = ["duckdb", "polars", "dask"]
duckdb.execute("SET enable_progress_bar = false")
AGGREGATES = {
    "to_matrix": "sum(quantity::DOUBLE)",
    "fit": "sum(quantity::DOUBLE), min(time), max(time), count(*)",
}


def write_log(path, n_events, n_pairs):
    """Write events in time order, each a uniform draw from `n_pairs` pairs."""
    n_users, n_items = max(n_pairs // 20, 1), max(n_pairs // 100, 2)
    duckdb.sql(f"""
        SELECT
            (pair % {n_users})::INTEGER AS user,
            floor({n_items} * (hash(pair, 1) / 2 ** 64) ** 2)::INTEGER AS item,
            (1 + hash(event, 2) % 5)::INTEGER AS quantity,
            make_timestamp(1735689600000000 + event * {365 * 86400 * 10**6 // n_events})
                AS time
        FROM (
            SELECT range AS event, hash(range) % {n_pairs} AS pair
            FROM range({n_events})
        )
    """).write_parquet(str(path))


def open_log(engine, path):
    if engine == "duckdb":
        return duckdb.read_parquet(str(path))
    if engine == "polars":
        import polars as pl

        return pl.scan_parquet(path)
    import dask.dataframe as dd

    return dd.read_parquet(path, blocksize="4MiB")


def read_log(engine, job, path):
    """Run one job, and return the number of pairs."""
    if engine == "group-by":
        aggregates = f"user, item, {AGGREGATES[job]}"
        pairs = open_log("duckdb", path).aggregate(aggregates, "user, item")
        return pairs.to_arrow_table().num_rows
    log = open_log(engine, path)
    if job == "to_matrix":
        return skbip.to_matrix(log, "user", "item", "quantity", "sum")[0].nnz
    columns = {"user": "user", "item": "item", "weight": "quantity", "time": "time"}
    model = skbip.TableRecommender(
        skbip.PopularRecommender(), **columns, duplicates="sum"
    )
    return model.fit(log).interactions_.nnz


def measure_job(engine, job, path, warm_up_path, memory_gb):
    """Return the pairs, wall seconds, CPU seconds and peak resident megabytes."""
    read_log(engine, job, warm_up_path)
    if memory_gb:
        resource.setrlimit(resource.RLIMIT_DATA, 2 * [int(memory_gb * 1e9)])
        duckdb.execute("SET memory_limit = ?", [f"{memory_gb / 2}GB"])
        duckdb.execute("SET temp_directory = ?", [str(path.parent / "spill")])
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    n_pairs = read_log(engine, job, path)
    seconds = time.perf_counter() - wall_start, time.process_time() - cpu_start
    # Unlike ru_maxrss, VmHWM is not inherited from the parent process.
    status = Path("/proc/self/status").read_text()
    return n_pairs, *seconds, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6


def print_speed(paths, options):
    print("| Job | Engine | Wall s | Ratio | CPU s | Ratio | Peak MB |")
    print("|---|---|---|---|---|---|---|")
    for job in AGGREGATES:
        baseline = None
        for engine in "group-by", *options.engines:
            arguments = engine, job, paths["large"], paths["warm-up"], options.memory_gb
            n_pairs, wall, cpu, peak = run_in_new_process(measure_job, *arguments)
            baseline = baseline or (n_pairs, wall, cpu)
            assert n_pairs == baseline[0]
            print(
                f"| {job} | {engine} | {wall:.1f} | {wall / baseline[1]:.2f} "
                f"| {cpu:.1f} | {cpu / baseline[2]:.2f} | {peak:.0f} |",
                flush=True,
            )


def print_memory(paths, options):
    write_log(paths["small"], int(options.events) // 100, int(options.pairs))
    print("| Engine | Pairs | Peak MB | Pairs, 100x events | Peak MB | Added MB |")
    print("|---|---|---|---|---|---|")
    for engine in options.engines:
        small, large = (
            run_in_new_process(
                measure_job, engine, "fit", paths[size], paths["warm-up"], 0
            )
            for size in ("small", "large")
        )
        print(
            f"| {engine} | {small[0]:,} | {small[3]:.0f} | {large[0]:,} "
            f"| {large[3]:.0f} | {large[3] - small[3]:.0f} |",
            flush=True,
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("report", choices=["speed", "memory"])
    parser.add_argument("--events", type=float, default=20e6)
    parser.add_argument("--pairs", type=float, default=200e3)
    parser.add_argument("--memory-gb", type=float, default=3)
    parser.add_argument("--engines", nargs="+", choices=ENGINES, default=ENGINES)
    parser.add_argument("--directory")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory(dir=options.directory) as directory:
        sizes = "warm-up", "small", "large"
        paths = {size: Path(directory, f"{size}.parquet") for size in sizes}
        write_log(paths["warm-up"], 1000, 500)
        write_log(paths["large"], int(options.events), int(options.pairs))
        gigabytes = paths["large"].stat().st_size / 1e9
        print(f"{options.events:,.0f} events, {gigabytes:.2f} GB of Parquet\n")
        (print_speed if options.report == "speed" else print_memory)(paths, options)


if __name__ == "__main__":
    main()
