"""The controllers that need the backbone: one executes the Reader's trajectory, and DiVA follows a video plan."""

from __future__ import annotations

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, Self

import numpy as np

from dreamtraj import api
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.poses import inverse, rigid, transform
from dreamtraj_jax.policy.diva import GESTURE, PLAN
from dreamtraj_jax.policy.grasping import Found, find_object
from dreamtraj_jax.policy.interface import Briefing, Controller, Policy
from dreamtraj_jax.policy.saved import DivaController, Learnt
from dreamtraj_jax.policy.waypoints import Following, pick_and_place, raised
from dreamtraj_jax.reader.saved import GESTURE_READER

if TYPE_CHECKING:
    from dreamtraj.planner import Planner
    from dreamtraj.predictor import Predictor

_QUICK_SAMPLING = {"predict.samples": 4, "predict.steps": 3}  # A controller has no use for the spread.
_CLEARANCE = 0.035


class TrajectoryController:
    """Grasps what is at `this`, and moves it as the Reader predicts. No video is rendered, and no action is learnt.

    The path is flown a little high, and ends by going down to first contact, so that its height need not be exact.
    """

    image_size = 1  # It looks once, to plan.

    def __init__(self, predictor: Predictor) -> None:
        self.predictor = predictor

    @classmethod
    def load(cls, model: api.Folder | None, overrides: api.Overrides) -> Self:
        """By default with the Reader for gestures that is in the package."""
        predictor = api.load_model(model or GESTURE_READER, {**_QUICK_SAMPLING, **overrides})
        if not predictor.needs_gesture:
            raise InputError(f"{model} cannot follow a gesture; train a Reader on records of the recipe `gestures`")
        return cls(predictor)

    def predict(self, briefing: Briefing, found: Found) -> np.ndarray:
        """The object's poses in the robot's frame, (13, 4, 4). They begin at its centre, with the robot's axes."""
        seen = self.predictor.predict(
            briefing.first.image,
            briefing.instruction,
            mask=found.mask,
            this=briefing.gesture[0],
            there=briefing.gesture[1],
            depth=float(transform(inverse(briefing.camera), found.centre[None])[0, 2]),
            intrinsics=briefing.intrinsics,
        )
        poses = briefing.camera @ seen.poses
        return rigid(poses[:, :3, :3] @ poses[0, :3, :3].T, found.centre + poses[:, :3, 3] - poses[0, :3, 3])

    def plan(self, briefing: Briefing) -> Policy:
        poses = self.predict(briefing, found := find_object(briefing))
        carried = poses @ inverse(poses[0]) @ found.grasp
        release = raised(carried[-1], -_CLEARANCE)
        return Following(pick_and_place(found.grasp, list(raised(carried, _CLEARANCE)), release))


def video_plans(planner: Planner, gestures: bool) -> Callable[[Briefing], np.ndarray]:
    """For `DivaController`. Without `gestures`, a plan comes from the words alone."""

    def video(briefing: Briefing) -> np.ndarray:
        this, there = briefing.gesture if gestures else (None, None)
        return planner.plan(briefing.first.image, briefing.instruction, this=this, there=there)

    return video


class Chosen(NamedTuple):
    controller: Controller | None
    described: dict[str, Any]  # Its name under `controller`, and all else that decides what it does.
    configurable: bool = True


def trajectory(model: api.Folder | None, overrides: api.Overrides) -> Chosen:
    controller = TrajectoryController.load(model, overrides)
    return Chosen(controller, {"controller": "trajectory", "model": controller.predictor.identity()})


def diva(learnt: Learnt, config: str | None, overrides: api.Overrides) -> Chosen:
    def described(kind: str, gestures: object) -> dict[str, Any]:
        return {"controller": f"{kind}, {'words and gesture' if gestures else 'words'}", "policy": learnt.identity}

    if (goal := learnt.shape.goal) != PLAN:
        return Chosen(DivaController(learnt, None), described("no plan", goal == GESTURE), configurable=False)
    planner = api.load_planner(config, overrides)
    gestures = bool(planner.config.export.gestures)
    return Chosen(
        DivaController(learnt, video_plans(planner, gestures)), described("DiVA", gestures) | planner.settings
    )
