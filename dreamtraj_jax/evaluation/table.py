"""The tables of one run's results: for the terminal, the report and `tables/`."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from dreamtraj_jax.data.tables import aligned
from dreamtraj_jax.evaluation.metrics import OWN
from dreamtraj_jax.evaluation.summary import BEST_OF_K
from dreamtraj_jax.evaluation.typesetting import write_table

TABLES = "tables"
HEADINGS = {
    "ade_cm": "ADE (cm)",
    "fde_cm": "FDE (cm)",
    "rot_deg": "Rotation (deg)",
    "final_rot_deg": "Final rotation (deg)",
    "symmetric_rot_deg": "Symmetry-aware (deg)",
    "depth_corr": "Depth corr.",
}
Scores = Mapping[str, Any]


class Row(NamedTuple):
    name: str
    cells: list[tuple[str, str]]  # For each heading, the median and its interval.
    clips: int
    depth_corr_undefined: int


def headings(metrics: Scores) -> dict[str, str]:
    samples = BEST_OF_K if "samples" in metrics else ()
    own = {key: key.removeprefix(OWN) for key in metrics if key.startswith(OWN)}
    return HEADINGS | own | {f"best_of_k_{key}": f"Best of {metrics['samples']}: {HEADINGS[key]}" for key in samples}


def _figure(scores: Scores, key: str) -> str:
    return "" if key not in scores else "undefined" if scores[key] is None else f"{scores[key]:.2f}"


def cells(scores: Scores, keys: Sequence[str] = tuple(HEADINGS)) -> list[tuple[str, str]]:
    spans = (scores["intervals"].get(key) for key in keys)
    return [(_figure(scores, k), "{:.2f} to {:.2f}".format(*s) if s else "") for k, s in zip(keys, spans, strict=True)]


def _predictors(name: str, metrics: Scores) -> dict[str, Scores]:
    parts = {name: metrics, f"{name}, mask anchor": metrics.get("mask_anchor"), **metrics["baselines"]}
    return {label: part for label, part in parts.items() if part}


def table_rows(name: str, metrics: Scores) -> list[Row]:
    """A row for the predictor called `name`, and one for each baseline."""
    keys, parts = list(headings(metrics)), _predictors(name, metrics).items()
    return [Row(label, cells(part, keys), part["clips"], part["depth_corr_undefined"]) for label, part in parts]


def _lines(titles: Sequence[str], parts: Mapping[Any, Scores], metrics: Scores, means: bool = False) -> list[list[str]]:
    """`parts` are keyed by a label for each title."""
    named = headings(metrics)
    return [[*titles, *named.values(), "Clips"]] + [
        [*labels, *(_figure(part["means"] if means else part, key) for key in named), str(part["clips"])]
        for labels, part in parts.items()
    ]


def results(name: str, metrics: Scores, means: bool = False) -> list[list[str]]:
    parts = {(label,): part for label, part in _predictors(name, metrics).items()}
    return _lines(["Mean" if means else "Median"], parts, metrics, means)


def _breakdowns(metrics: Scores) -> dict[tuple[str, str], Scores]:
    return {(by, label): part for by, parts in metrics["breakdowns"].items() for label, part in parts.items()}


def breakdowns(metrics: Scores) -> list[list[str]]:
    return _lines(["By", "Median"], _breakdowns(metrics), metrics)


def table_text(name: str, metrics: Scores) -> str:
    return "\n".join([*aligned(results(name, metrics)), "", "Each figure is the median over clips.", *metrics["notes"]])


def write_tables(out: Path, name: str, metrics: Scores) -> None:
    keys = list(headings(metrics))

    def medians(part: Scores) -> list[Any]:
        return [value for key in keys for value in (part.get(key), *(part["intervals"].get(key) or (None, None)))]

    def means(part: Scores) -> list[Any]:
        return [part["means"].get(key) for key in keys]

    parts, spans = _predictors(name, metrics).items(), [key + end for key in keys for end in ("", "_low", "_high")]
    exact = [["predictor", *spans, "clips"], *([label, *medians(part), part["clips"]] for label, part in parts)]
    write_table(out / TABLES, "medians", results(name, metrics), exact)
    exact = [["predictor", *keys, "clips"], *([label, *means(part), part["clips"]] for label, part in parts)]
    write_table(out / TABLES, "means", results(name, metrics, means=True), exact)
    exact = [["by", "label", *keys, *(f"mean_{key}" for key in keys), "clips"]]
    exact += [
        [*labels, *map(part.get, keys), *means(part), part["clips"]] for labels, part in _breakdowns(metrics).items()
    ]
    write_table(out / TABLES, "breakdowns", breakdowns(metrics), exact, labels=2)
