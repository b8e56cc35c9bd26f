"""Run skddm and its peers side by side, with equal threads."""

import argparse
import sys
import traceback
from collections.abc import Iterator, Sequence
from importlib import import_module
from itertools import product
from pathlib import Path

from benchmarks._report import append_row, environment, print_report, read_rows
from benchmarks._task import Row, Run, Task
from benchmarks._timing import limit_threads

TASKS = (
    "density",
    "generalisation",
    "classification",
    "irrelevant",
    "semi",
    "semi_draws",
    "clustering",
    "outliers",
    "imputation",
    "synthesis",
    "images",
    "scale",
    "methods",
    "training",
)
# These read their tables from an installed package.
PACKAGED_TASKS = ("outliers_unseen", "imputation_unseen")


def main() -> int:
    """Run the command line; the status is 1 if a measurement of this run failed."""
    parser = _parser()
    args = parser.parse_args()
    if args.task == "report":
        _report(read_rows(args.files))
        return 0
    task = _load(args.task)
    sets = _select(parser, "sets", args.sets, task.sets)
    methods = _select(parser, "methods", args.methods, task.methods)
    saved = [row for row in read_rows(args.beside) if row["task"] == args.task]
    saved = [row for row in saved if row["set"] in sets]
    run = Run(args.data, args.max_time, saved, args.pictures)
    failed = False
    for row in _measurements(task, run, sets, methods, args.threads):
        run.rows.append({"task": args.task} | row)
        failed |= "failure" in row
        if args.out:
            append_row(args.out, run.rows[-1])
    _report(run.rows)
    return int(failed)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser("python -m benchmarks", description=__doc__)
    commands = parser.add_subparsers(dest="task", required=True)
    for name in TASKS:
        command = commands.add_parser(name)
        command.add_argument(
            "--data", type=Path, required=True, metavar="DIR", help="the data folder"
        )
        _add_options(command)
    for name in PACKAGED_TASKS:
        command = commands.add_parser(name)
        command.set_defaults(data=Path())
        _add_options(command)
    report = commands.add_parser("report", help="summarise saved rows")
    report.add_argument("files", nargs="+", type=Path, metavar="FILE")
    return parser


def _add_options(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("--threads", type=int, default=1, metavar="N", help="for every method (1)")
    add("--sets", nargs="+", metavar="NAME", help="default: all")
    add("--methods", nargs="+", metavar="NAME", help="default: all")
    add("--out", type=Path, metavar="FILE", help="append rows here, as JSON Lines")
    add("--pictures", type=Path, metavar="DIR", help="where the images task draws")
    add(
        "--beside",
        nargs="+",
        type=Path,
        default=[],
        metavar="FILE",
        help="saved rows to compare with",
    )
    add(
        "--max-time",
        type=float,
        default=1.0,
        metavar="SCALE",
        help="multiplies the time budgets of the images and methods tasks (1)",
    )


def _load(name: str) -> Task:
    return import_module(f"benchmarks.{name}").TASK


def _select(
    parser: argparse.ArgumentParser,
    kind: str,
    chosen: list[str] | None,
    known: Sequence[str],
) -> list[str]:
    """Keep the task's order, in which a method follows those it depends on."""
    if unknown := sorted(set(chosen or ()) - set(known)):
        parser.error(f"unknown {kind} {unknown}; choose from {', '.join(known)}")
    return [name for name in known if not chosen or name in chosen]


def _measurements(
    task: Task, run: Run, sets: list[str], methods: list[str], threads: int
) -> Iterator[Row]:
    limit_threads(threads)
    machine = environment(threads)
    for name, method in product(sets, methods):
        measures = _attempt(task, run, name, method)
        if measures is not None:
            print(name, method, measures, file=sys.stderr, flush=True)
            yield {"set": name, "method": method, **measures, "environment": machine}


def _attempt(task: Task, run: Run, name: str, method: str) -> Row | None:
    """Record a failure as a row, so that it does not cost the rest of a long run."""
    try:
        return task.measure(run, name, method)
    except Exception as error:
        traceback.print_exc()
        return {"failure": f"{type(error).__name__}: {error}"}


def _report(rows: list[Row]) -> None:
    for name in dict.fromkeys(row["task"] for row in rows):
        print_report(name, _load(name), [row for row in rows if row["task"] == name])


if __name__ == "__main__":
    sys.exit(main())
