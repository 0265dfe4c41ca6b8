"""The instruction as one vector, for the Reader."""

from __future__ import annotations

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from dreamtraj_jax.data.errors import reading
from feature_export.pretrained import load_strictly, model_folder


class SentenceEncoder:
    """The mean of a frozen text model's last hidden states. It runs on the CPU, once for each distinct text."""

    def __init__(self, name: str) -> None:
        folder = model_folder(name)
        self._model = load_strictly(AutoModel, folder, torch.float32, extras_allowed=True)  # Such as a task's head.
        with reading(folder, "a tokenizer"):
            self._tokenizer = AutoTokenizer.from_pretrained(folder)
        self.known: dict[str, Tensor] = {}

    def __call__(self, text: str) -> Tensor:
        if text not in self.known:
            self.known[text] = self._model(**self._tokenizer(text, truncation=True, return_tensors="pt"))[0][0].mean(0)
        return self.known[text]
