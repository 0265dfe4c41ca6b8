"""The instruction as one vector, for the Reader."""

from __future__ import annotations

import torch
from torch import Tensor
from transformers import AutoModel, AutoTokenizer

from dreamtraj_jax.data.errors import reading


class SentenceEncoder:
    """The mean of a frozen text model's last hidden states. It runs on the CPU."""

    def __init__(self, name: str) -> None:
        with reading(f"export.text_model={name}", "a Hugging Face text model"):
            self._tokenizer = AutoTokenizer.from_pretrained(name)
            self._model = AutoModel.from_pretrained(name, dtype=torch.float32, use_safetensors=True)

    @torch.inference_mode()
    def __call__(self, instruction: str) -> Tensor:
        return self._model(**self._tokenizer(instruction, truncation=True, return_tensors="pt"))[0][0].mean(0)
