"""Outlining and following a plain object by its colours, with no model.

The cascade's `follow_by_colour` takes whatever moves for the object, so it would take the gripper too.
"""

from __future__ import annotations

import cv2
import numpy as np
from scipy import ndimage
from scipy.spatial import KDTree

from dreamtraj_jax.data.images import box_mask, mask_centroid, nearest_inside
from dreamtraj_jax.data.robots.grasps import Grasp
from feature_export.cascade.points import core, palette
from feature_export.labelling.change import changed, vacated
from feature_export.labelling.placing import Placement

_LEVELS = 4  # A palette's colours are rounded to multiples of this.
_BIN = 32
_TYPICAL = 0.2  # A colour is the object's if this share of it, in the neighbourhood, has left its place.
_STIRRED = 0.25  # Of the frames after the grasp. A neighbour of the same colour changes in fewer.
_SHADING = 60.0  # How far a colour may drift as the object turns, as a distance in RGB.
_FINGER = 0.25  # Of the object's width, on either side: parts this close are one object, with a finger in front.


def _within(mask: np.ndarray, pixels: float) -> np.ndarray:
    return cv2.distanceTransform((~mask).astype(np.uint8), cv2.DIST_L2, 3) <= pixels


def _region_at(mask: np.ndarray, pixel: np.ndarray) -> np.ndarray:
    if not mask.any():
        return mask
    regions, (x, y) = ndimage.label(mask)[0], nearest_inside(mask, pixel)
    return regions == regions[y, x]


def _best_region(like: np.ndarray, last: np.ndarray, area: int) -> np.ndarray:
    """The one that is large and near to where the object was, filled out to its convex hull."""
    like = cv2.morphologyEx(like.astype(np.uint8), cv2.MORPH_OPEN, np.ones((3, 3), np.uint8)) > 0
    regions, count = ndimage.label(_within(like, _FINGER * area**0.5))
    if not like.any():
        return like
    parts = [like & (regions == label) for label in range(1, count + 1)]
    best = max(parts, key=lambda part: part.sum() / (1 + np.square(mask_centroid(part) - last).sum() / area))
    hull = cv2.convexHull(cv2.findNonZero(best.astype(np.uint8)))
    return cv2.fillConvexPoly(np.zeros(like.shape, np.uint8), hull, 1) > 0


class ByColour:
    name = "colour"

    def outline(self, frames: np.ndarray, grasp: Grasp, placed: Placement) -> np.ndarray:
        allowed = box_mask(placed.box, (frames.shape[2], frames.shape[1])) if placed.box else True
        seed = _region_at(vacated(frames, grasp) & allowed, placed.grasp)
        if not seed.any():
            return seed
        # After a short move the seed lacks a part of the object, and has some of the table that it now covers.
        near, bins = _within(seed, seed.sum() ** 0.5) & allowed, (frames[0] // _BIN).astype(int) @ (64, 8, 1)
        inside, around = (np.bincount(bins[part], minlength=512) for part in (seed, near))
        stirred = changed(frames[0], frames[grasp.close :: 2]).mean(0) > _STIRRED
        return _region_at((inside > _TYPICAL * around)[bins] & near & stirred, placed.grasp)

    def follow(self, frames: np.ndarray, grasp: Grasp, mask: np.ndarray) -> dict[int, np.ndarray]:
        first, approach = frames[0], frames[1 : grasp.close + 1]
        own = palette(first[core(mask)], _LEVELS)
        # Until the grasp only the arm moves, which shows its colours. Those of an object that it nudges are left out.
        moving = palette(approach[changed(first, approach) & ~mask], _LEVELS).data
        arm = KDTree(moving[own.query(moving)[0] > 2 * _LEVELS])
        masks, last = {0: mask}, mask_centroid(mask)
        for index in range(grasp.close, len(frames)):
            like = changed(first, frames[index]) | mask
            colours = frames[index][like]
            like[like] = own.query(colours)[0] < np.minimum(arm.query(colours)[0], _SHADING)
            masks[index] = _best_region(like, last, mask.sum())
            last = mask_centroid(masks[index]) if masks[index].any() else last
        return masks
