"""A frozen DINOv2: the still-image control. It predicts no future, so its readout is the same in every frame."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from ml_collections import ConfigDict
from transformers import Dinov2Model
from transformers.image_utils import IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD

from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import TOKENS
from dreamtraj_jax.data.taps import TRACK_CHANNELS
from feature_export.backbone import Query, Readout
from feature_export.framing import Framing
from feature_export.instruction import SentenceEncoder
from feature_export.pretrained import load_strictly, model_folder
from feature_export.readout import object_patches, pool, steady_channels

_LONGEST = 256  # Patches on a side.


class Dinov2Backbone:
    def __init__(self, settings: ConfigDict, machine: ConfigDict, device: torch.device) -> None:
        self._settings, self._machine = settings, machine
        self._model = load_strictly(Dinov2Model, model_folder(settings.weights), getattr(torch, settings.dtype))
        self._model.to(device)
        if max(settings.hidden_blocks) >= (blocks := self._model.config.num_hidden_layers):
            raise InputError(f"export.hidden_blocks={settings.hidden_blocks}: there are {blocks} blocks")
        self._framing = Framing(settings, self._model.config.patch_size, _LONGEST)
        self._sentence = SentenceEncoder(settings.text_model)

    def forget(self, instruction: str) -> None:
        self._sentence.known.pop(instruction, None)

    def read(self, queries: Sequence[Query]) -> list[Readout]:
        mean, std = (torch.tensor(x)[:, None, None] for x in (IMAGENET_DEFAULT_MEAN, IMAGENET_DEFAULT_STD))
        images, readouts = [query.image for query in queries], {}
        for batch in self._framing.batches(queries, self._machine.export_batch):
            pixels = (self._framing.pixels([images[index] for index in batch]) - mean) / std
            layers = self._model(pixels.to(self._model.device), output_hidden_states=True).hidden_states[1:]
            grid = self._framing.grid(images[batch[0]])
            for row, index in enumerate(batch):
                # The first token is the class token, not a patch.
                states = (layers[block][row, 1:].unflatten(0, (1, *grid)) for block in self._settings.hidden_blocks)
                patches = object_patches(queries[index].mask, grid)
                hidden = torch.cat([pool(state, patches, self._settings.pooling) for state in states], -1)
                text = self._sentence(queries[index].instruction).numpy()
                start = steady_channels(queries[index], self._settings)
                motion = torch.cat([*start, torch.zeros(TOKENS, TRACK_CHANNELS)], -1)
                readouts[index] = Readout(motion.numpy(), hidden.repeat(TOKENS, 1).cpu().numpy(), text)
        return [readouts[index] for index in range(len(queries))]
