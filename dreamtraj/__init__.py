"""Predicts an object's 6-DoF trajectory from one image and an instruction. docs/python.md is the guide.

    import dreamtraj

    trajectory = dreamtraj.load_model().predict("photo.jpg", "lift the red cube")

Bad input raises `InputError`. JAX and PyTorch are imported only by the functions that need them.
"""

from dreamtraj.api import (
    EXAMPLE,
    cross_validate,
    evaluate,
    load_model,
    load_planner,
    records_from_arrays,
    score,
    to_torch,
    train,
)
from dreamtraj.trajectory import Spread, Trajectory
from dreamtraj_jax.data.errors import InputError, NotFound

__all__ = [
    "EXAMPLE",
    "InputError",
    "NotFound",
    "Spread",
    "Trajectory",
    "cross_validate",
    "evaluate",
    "load_model",
    "load_planner",
    "records_from_arrays",
    "score",
    "to_torch",
    "train",
]
