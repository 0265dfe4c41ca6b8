"""The tables of a sweep: each run's scores, and each variant's paired difference from the first."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.caveats import GESTURES
from dreamtraj_jax.data.files import claim, lock, read_json, read_stamp
from dreamtraj_jax.data.intervals import interval
from dreamtraj_jax.data.tables import aligned, write_csv
from dreamtraj_jax.evaluation.results import COMPARED, load_errors
from dreamtraj_jax.evaluation.table import HEADINGS, TABLES, cells
from dreamtraj_jax.evaluation.typesetting import write_table

COMPARISON, PAIRED = "comparison.csv", "paired"
_KIND, _SEED = "sweep", "train.seed"

Runs = Sequence[Mapping[str, np.ndarray]]  # The errors of each training seed's run.


def begin_sweep(out: Path, runs: Sequence[Mapping[str, Any]], shared: Mapping[str, Any]) -> list[Path]:
    """Claims a folder for these overrides of the `shared` settings, and gives each run's folder in it."""
    names = [f"run-{index:03d}" for index in range(len(runs))]
    claim(out, _KIND, {**shared, "runs": dict(zip(names, runs, strict=True))}, [COMPARISON, TABLES])
    return [out / name for name in names]


def _medians(runs: Runs, metric: str) -> np.ndarray:
    return np.array([np.median(run[metric].astype(float)) for run in runs])


def _seed_margin(a: np.ndarray, b: np.ndarray) -> float:
    """Half of Welch's 95% interval for the difference of two means over seeds; zero if either has only one seed."""
    if min(len(a), len(b)) < 2 or not (np.ptp(a) or np.ptp(b)):
        return 0.0
    from scipy.stats import ttest_ind  # Slow to import.

    return float(np.ptp(ttest_ind(a, b, equal_var=False).confidence_interval()) / 2)


def score(runs: Runs, metric: str) -> float:
    return float(_medians(runs, metric).mean())


def paired_change(runs: Runs, reference: Runs, metric: str) -> list[float] | None:
    """The change in `score` and its 95% interval, or None unless all have the same clips in the same folds."""
    if not all(np.array_equal(run[key], reference[0][key]) for run in (*runs, *reference) for key in ("id", "fold")):
        return None
    new, old = (np.mean([run[f"resampled_{metric}"] for run in side], 0) for side in (runs, reference))
    change, margin = (
        score(runs, metric) - score(reference, metric),
        _seed_margin(_medians(runs, metric), _medians(reference, metric)),
    )
    # The choice of groups and the choice of seeds are independent, so their margins add in quadrature.
    below, above = np.hypot(np.subtract(interval(new - old), change), margin).tolist()
    return [change, change - below, change + above]


def _write_paired(out: Path, runs: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    """Runs that differ only in their training seed are one variant."""
    variants: dict[str, list[dict[str, np.ndarray]]] = {}
    for folder, overrides in runs.items():
        label = overrides.get("name") or ", ".join(f"{k}={v}" for k, v in overrides.items() if k != _SEED) or "as given"
        own = variants.setdefault(label, [])
        own += [load_errors(out / folder)] if (out / folder / "metrics.json").exists() else []
    reference = next(iter(variants.values()))
    shown = [["Variant", "Seeds", *(text for key in COMPARED for text in (HEADINGS[key], "Change"))]]
    exact: list[list[Any]] = [
        ["variant", "seeds", *(k + e for k in COMPARED for e in ("", "_change", "_low", "_high"))]
    ]
    for label, own in variants.items():
        shown.append([label, str(len(own))])
        exact.append([label, len(own)])
        for metric in COMPARED:
            pairs = bool(own and reference and own is not reference)
            change = paired_change(own, reference, metric) if pairs else None
            said = "{:+.2f} ({:+.2f} to {:+.2f})".format(*change) if change else "other clips or folds" * pairs
            shown[-1] += [f"{score(own, metric):.2f}" if own else "unfinished", said]
            exact[-1] += [score(own, metric) if own else None, *(change or (None, None, None))]
    write_table(out / TABLES, PAIRED, shown, exact)
    return shown


def _write_runs(out: Path, runs: Mapping[str, Mapping[str, Any]]) -> list[list[str]]:
    keys = list(dict.fromkeys(key for overrides in runs.values() for key in overrides))
    shown = [["Run", *keys, *HEADINGS.values(), "Clips"]]
    saved = [["run", *keys, *(name + end for name in HEADINGS for end in ("", "_low", "_high")), "clips"]]
    for name, overrides in runs.items():
        settings = [name, *(overrides.get(key, "") for key in keys)]
        if not (out / name / "metrics.json").exists():
            shown.append([*map(str, settings), "unfinished", *[""] * len(HEADINGS)])
            saved.append(settings + [""] * (3 * len(HEADINGS) + 1))
            continue
        metrics = read_json(out / name / "metrics.json")
        figures = [
            f"{median} ({span})" if span and not i else median for i, (median, span) in enumerate(cells(metrics))
        ]
        shown.append([*map(str, settings), *figures, str(metrics["clips"])])
        spans = ([metrics[key], *(metrics["intervals"][key] or ("", ""))] for key in HEADINGS)
        saved.append([*settings, *(value for span in spans for value in span), metrics["clips"]])
    write_csv(out / COMPARISON, saved)
    return shown


def compare(out: Path) -> str:
    """Writes the tables for the runs as they stand, and gives as text the one that says more."""
    runs = read_stamp(out, _KIND)["settings"]["runs"]
    with lock(out / ".lock"):
        each_run, variants = _write_runs(out, runs), _write_paired(out, runs)
    lines = [*aligned(each_run), "", "Each figure is the median over clips; brackets are 95% intervals."]
    if len(variants) > 2:
        note = "Each figure is the mean over seeds of the median over clips. A change is from the first row, with its"
        lines = [
            *aligned(variants),
            "",
            f"{note} paired 95% interval over groups, and over seeds where there are several.",
        ]
    finished = (path for name in runs if (path := out / name / "metrics.json").exists())
    return "\n".join(lines + [GESTURES] * any(GESTURES in read_json(path)["notes"] for path in finished))
