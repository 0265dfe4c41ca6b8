"""The optimisation loop that every stage of training in PyTorch shares."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path

import torch
from torch import Tensor, nn
from tqdm import tqdm

from dreamtraj_jax.data.errors import InputError, reading, writing
from dreamtraj_jax.data.files import replacing

_SAVE_EVERY = 500
_WARM_UP = 100


def fit(
    model: nn.Module,
    loss_at: Callable[[int], Tensor],
    optimizers: Sequence[torch.optim.Optimizer],
    steps: int,
    checkpoint: Path,
    decay: float,
    bfloat16: bool,
) -> None:
    """Trains `model` for `steps`, carrying on from `checkpoint` if it exists.

    The rate falls linearly to zero over the last `decay` of the steps. Each step seeds PyTorch anew, so that a resumed
    run draws the batches of an unbroken one.
    """
    peaks = [optimizer.defaults["lr"] for optimizer in optimizers]
    device = next(model.parameters()).device
    start, recent = 0, 0.0
    if checkpoint.exists():
        with reading(checkpoint, "a checkpoint (delete it to start again)"):
            saved = torch.load(checkpoint, map_location="cpu", weights_only=True)
            model.load_state_dict(saved["model"])
            for optimizer, state in zip(optimizers, saved["optimizers"], strict=True):
                optimizer.load_state_dict(state)
        start = saved["step"]
        del saved
    progress = tqdm(range(start, steps), checkpoint.stem, steps, initial=start, mininterval=10)
    for step in progress:
        torch.manual_seed(step)
        share = min(1.0, (step + 1) / _WARM_UP, (steps - step) / (decay * steps))
        for optimizer, peak in zip(optimizers, peaks, strict=True):
            optimizer.param_groups[0]["lr"] = peak * share
        with torch.autocast(device.type, torch.bfloat16, enabled=bfloat16):
            loss = loss_at(step)
        if not loss.isfinite():
            raise InputError(f"{checkpoint.stem}: the loss is not finite at step {step}; lower the learning rate")
        model.zero_grad()
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0, foreach=True)
        for optimizer in optimizers:
            optimizer.step()
        recent += (loss.item() - recent) / min(step - start + 1, 100)
        progress.set_postfix(loss=f"{recent:.4f}", refresh=False)
        if (step + 1) % _SAVE_EVERY == 0 or step + 1 == steps:
            states = [optimizer.state_dict() for optimizer in optimizers]
            with writing(checkpoint), replacing(checkpoint) as path:
                torch.save({"step": step + 1, "model": model.state_dict(), "optimizers": states}, path)
