"""Choosing a head or a step by margin. Half of the groups choose it, and the other half score the choice."""

from __future__ import annotations

import dataclasses
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data.dataset import Records
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.files import write_bytes, write_json
from dreamtraj_jax.data.folds import assign_folds
from dreamtraj_jax.data.intervals import group_totals, interval, resampled_means
from dreamtraj_jax.data.poses import TOKENS, to_pixels
from dreamtraj_jax.data.tables import aligned
from dreamtraj_jax.data.taps import TRACK_CHANNELS, steps_read
from dreamtraj_jax.evaluation import probe_plots
from dreamtraj_jax.evaluation.margin import correlations, references
from dreamtraj_jax.evaluation.table import TABLES
from dreamtraj_jax.evaluation.typesetting import write_table

PROBE, PLOT, CONFIG = "probe.json", "probe.png", "config.json"
OUTPUTS = (PROBE, PLOT, CONFIG, TABLES)
_FEWEST_GROUPS = 8
_SHOWN, _FLIPS = 10, 9999


@dataclasses.dataclass(frozen=True)
class Half:
    """The clips of some groups, with each of K tracks' correlations."""

    groups: np.ndarray
    own: np.ndarray  # (N, K)
    control: np.ndarray

    @property
    def margins(self) -> np.ndarray:
        return np.asarray(self.own - self.control)

    def rows(self) -> list[dict[str, Any]]:
        means = (x.mean(0, dtype=float).tolist() for x in (self.margins, self.own, self.control))
        spans = np.transpose(interval(resampled_means(self.margins, self.groups))).tolist()
        return [
            dict(zip(("margin", "own", "control", "interval"), row, strict=True))
            for row in zip(*means, spans, strict=True)
        ]


def require_groups(groups: Iterable[str]) -> None:
    if (count := len(set(groups))) < _FEWEST_GROUPS:
        raise InputError(f"a probe needs at least {_FEWEST_GROUPS} groups of recorded clips with poses, not {count}")


def split(records: Records, tracks: int, seed: int) -> tuple[Half, Half]:
    """The half that chooses and the half that scores. Each has its own control. Records are read a file at a time."""
    require_groups(records["group"])
    pixels = to_pixels(records["poses"][..., :3, 3].astype(float), records["intrinsics"][:, None])
    motion, half = pixels / records["size"][:, None], assign_folds(records["group"], 2, seed)
    against, found = np.empty((len(records), 2, TOKENS, 2)), np.empty((len(records), 2, tracks), "f")
    for own in (half == 0, half == 1):
        against[own] = references(motion[own], records["group"][own])
    for row, (channels, *_) in records.readouts():
        centroids = channels[None, :, : tracks * TRACK_CHANNELS].reshape(1, TOKENS, tracks, TRACK_CHANNELS)[..., :2]
        found[row] = correlations(centroids, against[row, None])[0]
    choosing, scoring = (Half(records["group"][own], *found[own].swapaxes(0, 1)) for own in (half == 0, half == 1))
    return choosing, scoring


def paired_p_values(differences: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """For each column of (N, K), a two-sided test that its mean is zero, by flipping the signs of whole groups.

    Holm's correction makes the K tests safe to read together.
    """
    totals = group_totals(differences, groups)[0]
    rng, observed = np.random.RandomState(0), np.abs(totals.sum(0)) - 1e-12
    extreme = sum(np.abs(rng.choice((-1.0, 1.0), len(totals)) @ totals) >= observed for _ in range(_FLIPS))
    alone = (1 + np.asarray(extreme)) / (1 + _FLIPS)
    order, corrected = np.argsort(alone), np.empty(len(alone))
    corrected[order] = np.minimum(np.maximum.accumulate(alone[order] * np.arange(len(alone), 0, -1)), 1)
    return corrected


@dataclasses.dataclass(frozen=True)
class Probed:
    taps: dict[str, Any]  # The export settings that were chosen.
    rows: list[dict[str, Any]]
    shown: list[list[str]]
    halves: tuple[Half, Half]
    picture: bytes
    verdict: str

    def save(self, out: Path, config: dict[str, Any]) -> str:
        """Writes the outputs, with `config` changed to the choice, and gives the text to print."""
        groups = {
            name: np.unique(half.groups).tolist()
            for name, half in zip(("choosing", "scoring"), self.halves, strict=True)
        }
        keys = [key for key in self.rows[0] if key != "interval"]
        exact: list[list[Any]] = [
            [*keys, "margin_low", "margin_high"],
            *([*map(row.get, keys), *row["interval"]] for row in self.rows),
        ]
        write_table(out / TABLES, "margins", self.shown, exact)
        write_bytes(out / PLOT, self.picture)
        used = {"chosen_on": sorted({*config["crossval"]["chosen_on"], *groups["choosing"]})}
        write_json(
            out / CONFIG,
            {"config": config | {"export": config["export"] | self.taps, "crossval": config["crossval"] | used}},
        )
        write_json(out / PROBE, {"chosen": self.taps, "rows": self.rows, "groups": groups})
        counts = "It was chosen on {} clips. The other figures are from {} clips of other groups, with 95% intervals."
        return "\n".join([*aligned(self.shown), "", self.verdict, counts.format(*(len(h.groups) for h in self.halves))])


def _cells(row: dict[str, Any]) -> list[str]:
    margin = "{:.3f} ({:.3f} to {:.3f})".format(row["margin"], *row["interval"])
    return [f"{row['choosing_margin']:.3f}", margin, f"{row['own']:.3f}", f"{row['control']:.3f}"]


_HEADINGS = ("Margin when choosing", "Held-out margin", "Own clip", "Other clips")


def probe_heads(records: Records, keep: int, seed: int) -> Probed:
    """The `keep` best of the heads that the records hold."""
    heads = [list(head) for head in records.settings["export"]["track_heads"]]
    choosing, scoring = halves = split(records, len(heads), seed)
    margins = choosing.margins.mean(0, dtype=float)
    order = np.argsort(-margins, kind="stable")
    rows = [
        {"block": block, "head": head, "choosing_margin": float(margin), **row}
        for (block, head), margin, row in zip(heads, margins, scoring.rows(), strict=True)
    ]
    ranked, chosen = [rows[index] for index in order], [heads[index] for index in order[:keep]]
    shown = [
        ["Block, head", *_HEADINGS],
        *([f"{r['block']}, {r['head']}", *_cells(r)] for r in ranked[: max(keep, _SHOWN)]),
    ]
    verdict = "The best of {} heads is block {}, head {}.".format(len(heads), *chosen[0])
    return Probed({"track_heads": chosen}, ranked, shown, halves, probe_plots.heads(rows, chosen), verdict)


def probe_steps(records: Records, switch: int | None, seed: int) -> Probed:
    """By the margin of the first head. `switch` is the low-noise expert's first step, if there is one."""
    steps, heads = steps_read(records.settings["export"]), len(records.settings["export"]["track_heads"])
    halves = split(records, len(steps) * heads, seed)
    choosing, scoring = (Half(half.groups, half.own[:, ::heads], half.control[:, ::heads]) for half in halves)
    best = int((margins := choosing.margins.mean(0, dtype=float)).argmax())
    differences, others = scoring.margins - scoring.margins[:, best, None], np.arange(len(steps)) != best
    p_values = np.insert(paired_p_values(differences[:, others], scoring.groups), best, 1)
    spans = np.transpose(interval(resampled_means(differences, scoring.groups))).tolist()
    rows, shown = [], [["Step", "Expert", *_HEADINGS, "Change from the choice", "p"]]
    for index, (step, row) in enumerate(zip(steps, scoring.rows(), strict=True)):
        expert = "only" if switch is None else "high-noise" if step < switch else "low-noise"
        change = float(differences[:, index].mean(dtype=float)), *spans[index], float(p_values[index])
        row = {"step": step, "expert": expert, "choosing_margin": float(margins[index]), **row}
        rows.append(row | dict(zip(("change", "change_low", "change_high", "p"), change, strict=True)))
        said = ["{:+.3f} ({:+.3f} to {:+.3f})".format(*change), f"{change[3]:.3f}"] if index != best else ["chosen", ""]
        shown.append([str(step), expert, *_cells(row), *said])
    verdict = f"The best of {len(steps)} steps is {steps[best]}. Each p is paired over groups, with Holm's correction."
    taps = {"read_step": steps[best], "earlier_steps": []}
    return Probed(taps, rows, shown, halves, probe_plots.steps(rows, steps[best], switch), verdict)
