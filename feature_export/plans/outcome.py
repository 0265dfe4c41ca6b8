"""Whether a plan takes the right object to the right place. Videos are uint8 (T, H, W, 3), at the mask's size."""

from __future__ import annotations

import cv2
import numpy as np

from dreamtraj_jax.data.images import mask_centroid
from feature_export.cascade.masks import Follow
from feature_export.cascade.points import eroded

_CHANGED = 60  # Of 255, in any colour.
_STRAY = 0.25  # Of the object's area.


def _changed(video: np.ndarray) -> np.ndarray:
    return cv2.absdiff(video[0], video[-1]).max(-1) > _CHANGED


def outcome(plan: np.ndarray, true: np.ndarray, mask: np.ndarray, follow: Follow) -> dict[str, float | bool] | None:
    """The object is followed through both videos from its first `mask`. None if the true video loses it.

    It must leave its place, and end within half its width of where it truly does. Nothing that truly stays may change.
    """
    planned, wanted = (follow(video, mask)[-1] for video in (plan, true))
    if not wanted.any():
        return None
    width = 1 + min(cv2.minAreaRect(np.argwhere(mask).astype(np.float32))[1])
    miss = float(np.linalg.norm(mask_centroid(planned) - mask_centroid(wanted)) / width) if planned.any() else np.inf
    changed, truly = _changed(plan), _changed(true)
    reached = bool(miss <= 0.5 and 2 * (changed & truly & mask).sum() >= (truly & mask).sum())
    elsewhere = eroded(~(truly | mask | planned), max(round(width / 5), 1))
    others_stay = bool((changed & elsewhere).sum() < _STRAY * mask.sum())
    return {"reached": reached, "others_stay": others_stay, "success": reached and others_stay}
