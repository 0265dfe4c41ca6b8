"""The training loop. However it is stopped, running it again ends as an unbroken run would."""

from __future__ import annotations

import contextlib
import dataclasses
import math
import signal
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from tqdm import tqdm

from dreamtraj_jax.data.errors import InputError, Terminated
from dreamtraj_jax.data.files import check_stamp, claim, exclusive
from dreamtraj_jax.learning.checkpoints import Checkpoints
from dreamtraj_jax.learning.curves import Curves
from dreamtraj_jax.learning.layout import BY_MEMBER
from dreamtraj_jax.learning.processes import is_first, on_any, on_first, together
from dreamtraj_jax.learning.steps import Batches, State, Trainer

CHECKPOINTS, CURVES = "checkpoints", "tensorboard"  # In the folder of a run.


@dataclasses.dataclass(frozen=True)
class Plan:
    """What to train. Arrays are on the host, with a leading axis of M members."""

    steps: int
    names: Sequence[str]  # Members of one name share a curve.
    parameters: Callable[[], Any]  # The first ones.
    constants: Any
    keys: np.ndarray  # (M, 2)
    batches: Callable[[range], Iterator[Batches]]  # Given the first step of each turn.


@dataclasses.dataclass(frozen=True)
class Trained:
    parameters: Any  # On the host, (M, ...).
    losses: np.ndarray  # (M, steps)
    resumed_at_step: int  # Where training last carried on from a checkpoint; 0 for an unbroken run.


def steps_at_a_time(most: float, steps: int, done: int) -> int:
    """The most steps that divide what is left and what is done, so that one compiled program serves the whole run."""
    return max(count for count in range(1, max(int(most), 1) + 1) if math.gcd(steps, done) % count == 0)


@contextlib.contextmanager
def _noting_sigterm() -> Iterator[threading.Event]:
    received = threading.Event()
    with contextlib.ExitStack() as stack:
        if threading.current_thread() is threading.main_thread():
            previous = signal.signal(signal.SIGTERM, lambda *_: received.set())
            stack.callback(signal.signal, signal.SIGTERM, previous)
        yield received


@contextlib.contextmanager
def holding(out: Path, kind: str, settings: Mapping[str, Any], outputs: Sequence[str]) -> Iterator[None]:
    """Claims a folder for one run, of whose processes all must have these settings."""
    with contextlib.ExitStack() as stack:

        def begin() -> None:
            claim(out, kind, settings, [CHECKPOINTS, CURVES, *outputs])
            stack.enter_context(exclusive(out))

        on_first(begin)
        together(lambda: check_stamp(out, kind, settings))
        yield


def _require_finite(tree: Any, step: int, checkpoints: Checkpoints) -> None:
    if not all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree)):
        kept = f" The checkpoint of step {checkpoints.step} is kept." if checkpoints.step else ""
        raise InputError(f"the loss is not finite by step {step}; try a lower train.rate, with another --out.{kept}")


def _content(state: State, losses: np.ndarray, resumed_at: int, step: int) -> dict[str, Any]:
    """A checkpoint. The last needs no optimiser state, which is two thirds of the others."""
    content = {"parameters": state.parameters, "losses": losses[:, :step], "resumed_at": np.array([resumed_at])}
    return content | ({"optimizer": state.optimizer} if step < losses.shape[1] else {})


def run_training(trainer: Trainer, plan: Plan, checkpoints: Checkpoints, every_s: float, logs: Path) -> Trained:
    """Trains to the last step, from the newest checkpoint if any. SIGTERM saves one and raises `Terminated`."""
    layout, start, names = trainer.layout, checkpoints.step, np.array(plan.names)
    losses = np.zeros((layout.members, plan.steps), np.float32)
    if start:
        saved = checkpoints.restore(_content(trainer.shapes, losses, 0, start))
        losses[:, :start] = saved["losses"]
        if start == plan.steps:
            return Trained(saved["parameters"], losses, int(saved["resumed_at"][0]))
        state = layout.put(State(saved.pop("parameters"), saved.pop("optimizer")), BY_MEMBER)
    else:
        state = trainer.begin(plan.parameters())

    members, curves = layout.put((plan.constants, plan.keys), BY_MEMBER), Curves(logs, start)
    turns, saved_at = range(start, plan.steps, trainer.steps_at_a_time), math.inf
    bar = tqdm(desc="train", total=plan.steps, initial=start, unit="step", mininterval=2, disable=not is_first())
    with bar, _noting_sigterm() as sigterm:
        batches = plan.batches(turns)
        upcoming = next(batches)
        for turn in turns:
            state, terms = trainer.run(state, members, upcoming, turn)
            saved_at, step = min(saved_at, time.monotonic()), turn + turns.step
            upcoming = next(batches, upcoming)  # While the devices work.
            terms = layout.get(terms)
            _require_finite(terms, step, checkpoints)
            losses[:, turn:step] = terms["loss"]
            curves.add(
                step, {f"{n}/{term}": x[names == n].mean() for n in set(plan.names) for term, x in terms.items()}
            )
            bar.set_postfix(loss=f"{terms['loss'][names == names[0]].mean():.4f}", refresh=False)
            bar.update(turns.step)

            stop, due = on_any(sigterm.is_set(), time.monotonic() - saved_at >= every_s)
            if stop or due or step == plan.steps:
                on_host = layout.get(state if step < plan.steps else State(state.parameters, None))
                _require_finite(on_host, step, checkpoints)
                on_first(lambda: curves.flush(step))  # noqa: B023
                checkpoints.save(step, _content(on_host, losses, start, step))
                saved_at = time.monotonic()
                if stop or on_any(sigterm.is_set())[0]:
                    raise Terminated(f"stopped at step {step}; the same command carries on from there")
    return Trained(on_host.parameters, losses, start)
