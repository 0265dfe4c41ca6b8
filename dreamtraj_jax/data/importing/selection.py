"""Cutting an object's take into single actions, and saying why the rest is left out."""

from __future__ import annotations

import dataclasses
import itertools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from dreamtraj_jax.data import motion
from dreamtraj_jax.data.importing.alignment import gaps
from dreamtraj_jax.data.importing.recording import Action
from dreamtraj_jax.data.poses import inverse, to_pixels
from dreamtraj_jax.data.takes import Take

Span = tuple[int, int]  # The first and last frame.

_MOVING = np.array([0.02, 15.0])  # Metres and degrees a second,
_OVER_S = 0.3  # measured over this long, so that a tracker's jitter does not count.
_PAUSE_S = 0.5  # A rest this long ends an action, and as much rest is kept on each side of one.
_CONTEXT_S = 1.0  # Kept in a clip's video on each side, so that the crop can be moved.
_VISIBLE = 0.1  # A hand hides four fifths of a computer mouse.


@dataclasses.dataclass(frozen=True)
class Rules:
    select: bool = True  # Without it, only what cannot be stored as a clip is left out.
    min_cm: float = motion.LEAST_CM
    min_deg: float = motion.LEAST_DEG
    min_s: float = 0.4
    max_s: float = 10.0


class Cut(NamedTuple):
    span: Span
    context: Span
    action: Action | None


class Dropped(NamedTuple):
    span: Span
    reason: str


def in_view(take: Take, size: Sequence[int]) -> np.ndarray:
    """Whether the object's centre is in each frame's image."""
    pixels = to_pixels((inverse(take.cameras) @ take.poses)[:, :3, 3], take.intrinsics)
    return np.asarray(((pixels >= -0.5) & (pixels <= np.subtract(size, 0.5))).all(1))


class Selection:
    """`cuts` and `dropped` for one object. `size` is the image's, and `visibility` the corpus's, where known."""

    def __init__(
        self,
        take: Take,
        actions: Sequence[Action] | None,
        rules: Rules,
        size: Sequence[int] | None = None,
        visibility: np.ndarray | None = None,
        has_camera: bool = True,
    ) -> None:
        self._take, self._rules, self._has_camera = take, rules, has_camera
        self.cuts, self.dropped = list[Cut](), list[Dropped]()
        self._shows = np.ones(len(take), bool) if size is None else in_view(take, size)
        self._shows &= True if visibility is None else visibility >= _VISIBLE
        pieces = self._sound_pieces()
        for piece in pieces if actions is None else ():
            for span in self._bursts_and_rests(piece):
                self._offer(span, piece, None)
        for action in actions or ():
            self._labelled(action, pieces)
        if actions is not None and not actions:
            self.dropped.append(Dropped((0, len(take) - 1), "the corpus labels no action of this object"))

    def _seconds(self, span: Span) -> float:
        return float(self._take.times[span[1]] - self._take.times[span[0]])

    def _sound_pieces(self) -> list[Span]:
        """The stretches that have no gap and no tracker fault."""
        take = self._take
        known = np.isfinite(take.poses + take.cameras).all((1, 2))
        self.dropped += [Dropped(span, "the object or the camera has no pose") for span in motion.runs(~known)]
        intervals = np.diff(take.times)
        breaks = {int(i) + 1: f"a gap of {intervals[i]:.2f} s" for i in np.flatnonzero(gaps(take.times))}
        breaks = (motion.tracker_faults(take.poses, intervals) if self._rules.select else {}) | breaks
        self.dropped += [Dropped((frame - 1, frame), f"cut at {cause}") for frame, cause in breaks.items()]
        starts = np.array(sorted(breaks), int)
        return [
            (int(start), int(end) - 1)
            for first, last in motion.runs(known)
            for start, end in itertools.pairwise([first, *starts[(first < starts) & (starts <= last)], last + 1])
        ]

    def _activity(self, span: Span) -> np.ndarray:
        """Each frame's speed, as a multiple of the least that counts as moving."""
        take, frames = self._take.part(*span), np.arange(span[1] - span[0] + 1)
        reach = max(round(_OVER_S / 2 * (len(take) - 1) / self._seconds(span)), 1)
        before, after = np.maximum(frames - reach, 0), np.minimum(frames + reach, len(take) - 1)
        speeds = (
            motion.between(take.poses[before], take.poses[after]) / (take.times[after] - take.times[before])[:, None]
        )
        return (speeds / _MOVING).max(1)

    def _widened(self, span: Span, seconds: float, limits: Span) -> Span:
        times = self._take.times
        first, end = np.searchsorted(times, [times[span[0]] - seconds - 1e-6, times[span[1]] + seconds + 1e-6])
        return max(int(first), limits[0]), min(int(end) - 1, limits[1])

    def _bursts_and_rests(self, piece: Span) -> list[Span]:
        """Each run of motion, with a little rest on each side, and what lies between, which may be slow motion."""
        if not self._rules.select or piece[0] == piece[1]:
            return [piece]
        bursts: list[Span] = []
        for first, last in np.add(motion.runs(self._activity(piece) > 1), piece[0]).tolist():
            joins = bursts and self._seconds((bursts[-1][1], first)) < _PAUSE_S - _OVER_S
            bursts.append((bursts.pop()[0] if joins else first, last))
        middles = [(before[1] + after[0]) // 2 for before, after in itertools.pairwise(bursts)]
        limits = itertools.pairwise([piece[0], *middles, piece[1]])
        edges = (self._widened(burst, _PAUSE_S, own) for burst, own in zip(bursts, limits, strict=False))
        return list(itertools.pairwise(sorted({*piece, *itertools.chain(*edges)})))

    def _labelled(self, action: Action, pieces: Sequence[Span]) -> None:
        """The corpus's own cut stands. Where the track breaks, the label goes to the piece with most of the action."""
        span = action.first, len(self._take) - 1 if action.last is None else action.last
        parts = {(max(span[0], piece[0]), min(span[1], piece[1])): piece for piece in pieces}
        if not self._rules.select:
            for part in (part for part in parts if part[0] <= part[1]):
                self._offer(part, parts[part], action)
            return
        best = max(parts, key=lambda part: part[1] - part[0], default=(1, 0))
        if best[1] < best[0] or self._seconds(best) < self._seconds(span) / 2:
            self.dropped.append(Dropped(span, f"under half of {action.instruction!r} is tracked without a break"))
            return
        for lost in [(span[0], best[0] - 1), (best[1] + 1, span[1])]:
            self.dropped += [Dropped(lost, f"{action.instruction!r} is cropped at a break")] * (lost[0] <= lost[1])
        self._offer(best, parts[best], action)

    def _short_enough(self, span: Span) -> Iterator[Span]:
        """Halves a span, near its middle and where it moves least, until each part fits."""
        if not self._rules.select or self._seconds(span) <= self._rules.max_s or span[1] - span[0] < 4:
            yield span
            return
        quarter = (span[1] - span[0]) // 4
        middle = span[0] + quarter + int(self._activity(span)[quarter:-quarter].argmin())
        yield from self._short_enough((span[0], middle))
        yield from self._short_enough((middle, span[1]))

    def _cropped(self, span: Span) -> Span | None:
        """A clip starts with its object in sight, and ends before it passes behind that frame's camera."""
        first, last = span
        if self._rules.select and not self._shows[first]:
            first += int(np.append(self._shows[first : last + 1], True).argmax())
            self.dropped.append(Dropped((span[0], first - 1), "the object is out of sight"))
        if self._has_camera and first <= last:
            depths = (inverse(self._take.cameras[first]) @ self._take.poses[first : last + 1])[:, 2, 3]
            if (depths <= 0).any():
                last = first + int((depths <= 0).argmax()) - 1
                self.dropped.append(Dropped((last + 1, span[1]), "the object is behind the camera"))
        return (first, last) if first <= last else None

    def _fault(self, span: Span) -> str | None:
        rules = self._rules
        if span[0] == span[1] or (rules.select and self._seconds(span) < rules.min_s):
            return f"it lasts only {self._seconds(span):.2f} s"
        return motion.too_still(self._take.part(*span).poses, rules.min_cm, rules.min_deg) if rules.select else None

    def _offer(self, whole: Span, piece: Span, action: Action | None) -> None:
        if fault := self._fault(whole):
            self.dropped.append(Dropped(whole, fault))
            return
        for span in filter(None, map(self._cropped, self._short_enough(whole))):
            if action and span != whole and self._seconds(span) < self._seconds(whole) / 2 <= self._rules.max_s / 2:
                self.dropped.append(Dropped(span, f"under half of {action.instruction!r} is left"))
            elif fault := self._fault(span):
                self.dropped.append(Dropped(span, fault))
            else:
                self.cuts.append(Cut(span, self._widened(span, _CONTEXT_S, piece), action))
