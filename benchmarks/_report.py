"""Saved rows, the machine they came from, and their printed summary."""

import json
import platform
from collections.abc import Iterable
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path

import pandas as pd

from benchmarks._figures import by_method
from benchmarks._task import Row, Task

PACKAGES = (
    "skddm",
    "numpy",
    "scipy",
    "scikit-learn",
    "torch",
    "zuko",
    "pyvinecopulib",
    "arfpy",
)
LABELS = ["task", "set", "method", "environment", "failure", "skipped"]
SHAPE = ["n_rows", "n_columns"]


def environment(threads: int) -> str:
    """Describe the processor, the threads and the installed versions."""
    parts = [_processor(), f"threads {threads}", f"Python {platform.python_version()}"]
    for package in PACKAGES:
        with suppress(PackageNotFoundError):
            parts.append(f"{package} {version(package)}")
    return ", ".join(parts)


def _processor() -> str:
    with suppress(OSError):
        for line in Path("/proc/cpuinfo").read_text().splitlines():
            if line.startswith("model name"):
                return line.partition(":")[2].strip()
    return platform.processor() or platform.machine()


def read_rows(paths: Iterable[Path]) -> list[Row]:
    """Read JSON Lines files, in order."""
    lines = (line for path in paths for line in path.read_text().splitlines())
    return [json.loads(line) for line in lines if line.strip()]


def append_row(path: Path, row: Row) -> None:
    """Add one row to a JSON Lines file."""
    with path.open("a") as file:
        print(json.dumps(row), file=file)


def print_report(name: str, task: Task, rows: list[Row]) -> None:
    """Print a task's tables and figures; the last row of a set and method counts."""
    table = pd.DataFrame(rows).drop_duplicates(["set", "method"], keep="last")
    print(f"# {name}", *table["environment"].unique(), sep="\n")
    for measure in table.columns.drop(LABELS + SHAPE, errors="ignore"):
        _print_measure(table, measure)
    print()
    for label, value in task.summarise(table):
        print(f"{label}: {value if isinstance(value, str) else _number(value)}")
    for outcome in table.columns.intersection(["skipped", "failure"]):
        for _, row in table.dropna(subset=outcome).iterrows():
            print(f"{outcome.upper()} {row['method']} on {row['set']}: {row[outcome]}")


def _print_measure(table: pd.DataFrame, measure: str) -> None:
    wide = by_method(table, measure).dropna(how="all").dropna(axis=1, how="all")
    if not wide.empty:
        wide = wide.rename_axis(index=None, columns=None)
        print(f"\n## {measure}\n{wide.to_string(float_format=_number, na_rep='-')}")


def _number(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 1000 else f"{value:.4g}"
