"""A trained DiVA: its files, and its use as a controller."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np

from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import digest, read_json, write_json
from dreamtraj_jax.data.images import fractions
from dreamtraj_jax.data.model_files import check_tensors, read_tensors, write_tensors
from dreamtraj_jax.data.videos import resized
from dreamtraj_jax.learning.compiler import quick_jit
from dreamtraj_jax.learning.parameters import Parameters
from dreamtraj_jax.policy import diva, inputs
from dreamtraj_jax.policy.interface import FINISHED, Briefing, Observation, Policy

_DESCRIPTION, _TENSORS = FILES = ("policy.json", "policy.safetensors")
_STEPS_AFTER_RELEASE = 2


@dataclasses.dataclass(frozen=True)
class Learnt:
    config: dict[str, Any]
    vocabulary: list[str]
    parameters: Parameters

    @functools.cached_property
    def shape(self) -> diva.Shape:
        return diva.Shape(**self.config["model"], vocabulary=len(self.vocabulary))

    @property
    def identity(self) -> str:
        return digest(repr((self.config["execute"], self.shape)), *self.parameters.values())

    def save(self, folder: Path) -> None:
        write_tensors(folder / _TENSORS, self.parameters)
        write_json(folder / _DESCRIPTION, {"config": self.config, "vocabulary": self.vocabulary})


def load_policy(folder: Path) -> Learnt:
    if not (folder / _DESCRIPTION).is_file():
        raise InputError(
            f"{folder} is no finished policy: it has no {_DESCRIPTION}. `dreamtraj train-policy` makes one"
        )
    with reading(folder / _DESCRIPTION, "a policy's description"):
        learnt = Learnt(
            **read_json(folder / _DESCRIPTION), parameters=dict(sorted(read_tensors(folder / _TENSORS).items()))
        )
        shapes = {name: x.shape for name, x in diva.blank(learnt.shape).items()}
    check_tensors(folder / _TENSORS, learnt.parameters, shapes)
    return learnt


@functools.partial(quick_jit, static_argnums=0)
def _goal(shape: diva.Shape, parameters: Parameters, given: dict[str, Any]) -> Any:
    return diva.with_parameters(shape, parameters).goal({name: x[None] for name, x in given.items()})


@functools.partial(quick_jit, static_argnums=0)
def _actions(shape: diva.Shape, parameters: Parameters, goal: Any, first: Any, image: Any, state: Any) -> Any:
    model = diva.with_parameters(shape, parameters)
    return model(goal, first[None], image[None, None], state[None, None])[0, 0]


class DivaController:
    """`video` makes the plan, uint8 (T, H, W, 3). A policy that was trained without plans needs none."""

    def __init__(self, learnt: Learnt, video: Callable[[Briefing], np.ndarray] | None) -> None:
        self._learnt, self._video, self._parameters = learnt, video, jax.device_put(learnt.parameters)
        self.image_size: int = learnt.config["demonstrations"]["size"]

    def _given(self, briefing: Briefing) -> dict[str, np.ndarray]:
        if self._video:
            video = self._video(briefing)
            frames = video[inputs.goal_frames(len(video), self._learnt.shape.goal_frames)]
            return {"plan": resized(frames, [self.image_size] * 2)}
        words = inputs.word_numbers(briefing.instruction, self._learnt.vocabulary)
        return {"words": words, "points": fractions(briefing.gesture, briefing.first.image.shape[1::-1]).astype("f")}

    def plan(self, briefing: Briefing) -> Policy:
        """The policy takes the first `execute` actions of each chunk, and finishes soon after it has let go."""
        shape, given, grips = self._learnt.shape, self._given(briefing), list[float]()
        goal = first = None

        def policy(now: Observation) -> np.ndarray:
            nonlocal goal, first
            if goal is None:
                first, goal = now.image, _goal(shape, self._parameters, given | {"first": now.image})
            if max(grips, default=0) > 0.5 > max(grips[-1 - _STEPS_AFTER_RELEASE :], default=0):
                return FINISHED
            chunk = _actions(shape, self._parameters, goal, first, now.image, inputs.state_of(now.pose, now.grip))
            actions = inputs.actions_of(now.pose, np.array(chunk, float)[: self._learnt.config["execute"]])
            grips.extend(actions[:, 6])
            return actions

        return policy
