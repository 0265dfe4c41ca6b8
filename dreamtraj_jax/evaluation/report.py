"""metrics.json, and report.html: one page that needs no other file."""

from __future__ import annotations

import base64
import dataclasses
import io
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import jinja2
import numpy as np
from PIL import Image

from dreamtraj_jax.data.files import write_json, write_text
from dreamtraj_jax.data.intervals import RESAMPLES
from dreamtraj_jax.evaluation import plots, table
from dreamtraj_jax.evaluation.baselines import DESCRIPTIONS
from dreamtraj_jax.evaluation.results import Results
from dreamtraj_jax.evaluation.summary import Errors
from dreamtraj_jax.geometry.tokens import apply_motion, motion

METRICS_FILE, REPORT_FILE = "metrics.json", "report.html"


@dataclasses.dataclass(frozen=True)
class Example:
    """What the report shows of a clip, beside its poses. A frame takes a thumbnail, intrinsics and size."""

    id: str
    instruction: str
    thumbnail: bytes | None = None
    intrinsics: np.ndarray | None = None
    size: np.ndarray | None = None
    note: str = ""


def _data_uri(png: bytes) -> str:
    return "data:image/png;base64," + base64.b64encode(png).decode()


def _gallery(
    errors: Errors, predicted: np.ndarray, true: np.ndarray, example: Callable[[int], Example]
) -> dict[str, list[Any]]:
    """The best, median and worst clips by ADE: two of each, or one where clips are few."""
    order, each = np.argsort(errors["ade_cm"], kind="stable"), 2 if len(true) >= 6 else 1
    middle = (len(order) - each) // 2

    def entry(row: int) -> dict[str, Any]:
        clip, frame = example(row), None
        if clip.thumbnail and clip.size is not None and clip.intrinsics is not None:
            frame = Image.open(io.BytesIO(clip.thumbnail)), clip.size, clip.intrinsics
        as_scored = np.asarray(apply_motion(*motion(predicted[row]), true[row, 0]))
        picture = _data_uri(plots.comparison(true[row], as_scored, frame))
        return {"clip": clip, "picture": picture, **{name: values[row] for name, values in errors.items()}}

    chosen = {"Best": order[:each], "Median": order[middle : middle + each], "Worst": order[::-1][:each]}
    return {rank: [entry(row) for row in rows] for rank, rows in chosen.items()}


def write_results(
    out: Path,
    name: str,
    results: Results,
    predicted: np.ndarray,
    true: np.ndarray,
    example: Callable[[int], Example],
    losses: np.ndarray | None = None,
    settings: Mapping[str, Any] | None = None,
) -> None:
    """Writes those files and the tables for the predictor `name`. `example` describes the clip in a given row."""
    metrics = results.metrics
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."), autoescape=True, undefined=jinja2.StrictUndefined
    )
    page = environment.get_template("report.html.jinja").render(
        metrics=metrics,
        headings=table.headings(metrics).values(),
        heading_keys=list(table.headings(metrics)),
        means=table.results(name, metrics, means=True),
        breakdowns=table.breakdowns(metrics),
        descriptions=DESCRIPTIONS,
        rows=table.table_rows(name, metrics),
        resamples=RESAMPLES,
        gallery=_gallery(results.clips, predicted, true, example),
        losses=None if losses is None else _data_uri(plots.loss_curves(losses, (name, "instruction_only"))),
        settings=settings and json.dumps(settings, indent=2),
    )
    results.write(out, name)
    write_text(out / REPORT_FILE, page)
    write_json(out / METRICS_FILE, metrics)
