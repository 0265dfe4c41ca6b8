"""A user's backbone, whose file defines `load(settings, device)`. That gives a function from a `Query` to a readout."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import torch
from ml_collections import ConfigDict

from dreamtraj_jax.data import plugins
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import TOKENS
from feature_export.backbone import Query, Readout
from feature_export.readout import steady_channels


class OwnBackbone:
    def __init__(self, settings: ConfigDict, device: torch.device) -> None:
        self._settings, self._shapes = settings, list[tuple[int, ...]]()
        self._read = plugins.load("backbones", settings.kind, ["load"]).load(settings, device)

    def forget(self, instruction: str) -> None:
        pass

    def _checked(self, query: Query) -> Readout:
        parts = [torch.as_tensor(part).float().cpu().numpy() for part in self._read(query)]
        shapes = [part.shape for part in parts]
        self._shapes = self._shapes or shapes
        if [shape[:-1] for shape in shapes] != [(TOKENS,), (TOKENS,), ()] or not all(part.size for part in parts):
            raise InputError(f"{self._settings.kind} gave the shapes {shapes}, not (13, M), (13, H) and (E,)")
        if shapes != self._shapes:
            raise InputError(f"{self._settings.kind} gave the shapes {shapes} after {self._shapes}")
        return Readout(np.hstack([*steady_channels(query, self._settings), parts[0]]), *parts[1:])

    @torch.no_grad()
    def read(self, queries: Sequence[Query]) -> list[Readout]:
        return list(map(self._checked, queries))
