"""Carrying the first frame's mask through a video: frames (T, H, W, 3) and a mask (H, W) give masks (T, H, W)."""

from __future__ import annotations

from collections.abc import Callable

import cv2
import numpy as np
import torch
import torch.nn.functional as F
import transformers
from PIL import Image

from dreamtraj_jax.data.errors import ModelUnavailable, about
from dreamtraj_jax.data.images import mask_centroid
from feature_export.backbone import default_device
from feature_export.cascade.points import core, eroded, palette
from feature_export.pretrained import load_strictly, model_folder
from feature_export.segmentation import sam_pixels

Follow = Callable[[np.ndarray, np.ndarray], np.ndarray]

_LEVELS = 8  # The palette's colours are rounded to multiples of this.
_CHANGED = 30.0


def follow_by_colour(frames: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """For a fixed camera and a plain object, at no cost: the pixels more like the object than like what was there."""
    colours = palette(frames[0][core(mask)], _LEVELS)
    behind = cv2.inpaint(frames[0], (~eroded(~mask, 2)).astype(np.uint8), 3, cv2.INPAINT_TELEA).astype("f")

    def regions(frame: np.ndarray, last: np.ndarray) -> np.ndarray:
        change = np.linalg.norm(frame - behind, axis=-1)
        like = change > _CHANGED
        like[like] = colours.query(frame[like])[0] < change[like]
        count, labels, stats, centres = cv2.connectedComponentsWithStats(like.astype(np.uint8))
        # The best region is large, and near to where the object was.
        nearness = 1 + np.square(centres[1:] - mask_centroid(last)).sum(1) / mask.sum()
        return labels == 1 + (stats[1:, cv2.CC_STAT_AREA] / nearness).argmax() if count > 1 else like

    masks, last = [], mask
    for frame in frames:  # The first too, so that every mask has the same kind of edge.
        masks.append(regions(frame, last))
        last = masks[-1] if masks[-1].any() else last
    return np.array(masks)


class Sam2Follower:
    def __init__(self, name: str, key: str = "cascade.segmenter") -> None:
        with about(key, ModelUnavailable):
            self._model = load_strictly(transformers.Sam2VideoModel, model_folder(name), torch.float32)
        self._model.to(default_device())

    def __call__(self, frames: np.ndarray, mask: np.ndarray) -> np.ndarray:
        side, device, (height, width) = self._model.config.image_size, self._model.device, mask.shape
        video = torch.cat([sam_pixels(Image.fromarray(frame), side) for frame in frames])
        session = transformers.Sam2VideoInferenceSession(
            video, height, width, inference_device=device, inference_state_device=device, dtype=torch.float32
        )
        prompt = F.interpolate(torch.from_numpy(mask)[None, None].float(), (side, side), mode="bilinear") > 0.5
        session.add_mask_inputs(session.obj_id_to_idx(1), 0, prompt.float().to(device))
        session.obj_with_new_inputs = [1]
        outputs = self._model.propagate_in_video_iterator(session, start_frame_idx=0)
        logits = torch.cat([output.pred_masks for output in outputs])
        return np.asarray(F.interpolate(logits, mask.shape, mode="bilinear")[:, 0].cpu() > 0)


def follower(segmenter: str) -> Follow:
    return Sam2Follower(segmenter) if segmenter else follow_by_colour
