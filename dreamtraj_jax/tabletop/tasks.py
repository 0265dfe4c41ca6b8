"""Instructions, and the scripted motions that carry them out.

A task joins a move (place, point, lift or stay) with a turn (line up, straighten, turn, tip or none).
"""

from __future__ import annotations

import dataclasses

import numpy as np
from scipy.spatial.transform import Rotation

from dreamtraj_jax.data.poses import rigid
from dreamtraj_jax.tabletop.scene import REACH, Block
from dreamtraj_jax.tabletop.world import World

FRAMES = 49
DURATION_S = 3.0

# Where each relation puts a block's centre, from the reference's, in metres on the table.
RELATIONS = {
    "in front of": (0.0, -0.115),
    "behind": (0.0, 0.115),
    "left of": (-0.125, 0.0),
    "right of": (0.125, 0.0),
    "on top of": (0.0, 0.0),
}
# Odds of each kind. There is nearly always room on top of a block, so that relation is tried less often.
_RELATION_ODDS = dict(zip(RELATIONS, (0.2, 0.2, 0.25, 0.25, 0.1), strict=True))
_MOVES = {"place": 0.78, "lift": 0.12, "stay": 0.10}
_TURNS = {"line up": 0.50, "straighten": 0.22, "turn": 0.05, "tip": 0.10, "none": 0.13}
_POINTED_MOVES = {"place": 0.52, "point": 0.38, "lift": 0.06, "stay": 0.04}
_POINTED_TURNS = {"line up": 0.10, "straighten": 0.10, "turn": 0.04, "tip": 0.06, "none": 0.70}
_VISIBLE_TURN = np.radians([25, 85])  # Past a right angle, lining up the other way round would be shorter.
_TRIES = 40


@dataclasses.dataclass(frozen=True)
class Task:
    instruction: str
    mover: int  # Index into the scene's blocks.
    poses: np.ndarray  # Object to world, (FRAMES, 4, 4).


def _pick(rng: np.random.Generator, odds: dict[str, float]) -> str:
    return list(odds)[rng.choice(len(odds), p=list(odds.values()))]


def _name(rng: np.random.Generator, block: Block, vague: bool = False) -> str:
    nouns = ["cube", "block"] if block.shape == "cube" else ["cylinder"]
    return f"the {block.colour} {rng.choice(nouns + ['one'] * vague)}"


def _turn(rng: np.random.Generator, kind: str, mover: Block, other: Block) -> tuple[str, np.ndarray] | None:
    """Words with a slot for the mover, and a world-frame rotation vector; None where the turn would not show."""
    side, sign = (("left", 1), ("right", -1))[rng.integers(2)]
    if kind == "none":
        return "", np.zeros(3)
    if kind == "tip" and mover.shape == "cylinder":
        return f"tip {{}} to the {side}", np.array([0.0, -sign * np.pi / 2, 0.0])
    if kind == "tip":
        return "tip {} up", -np.pi / 2 * mover.pose[:3, 1]  # The white end rises.
    if mover.shape == "cylinder" or (kind == "line up" and other.shape == "cylinder"):
        return None
    words, angle = {
        "line up": (f"line {{}} up with {_name(rng, other, vague=True)}", other.yaw - mover.yaw),
        "straighten": ("straighten {}", -mover.yaw),
        "turn": (f"turn {{}} {side}", sign * np.pi / 4),
    }[kind]
    return (words, np.array([0.0, 0.0, angle])) if _VISIBLE_TURN[0] <= abs(angle) <= _VISIBLE_TURN[1] else None


def _ease(start: float, end: float) -> np.ndarray:
    """A smooth rise from 0 to 1 between two fractions of the clip, (FRAMES,)."""
    x = np.clip((np.linspace(0, 1, FRAMES) - start) / (end - start), 0, 1)
    return x * x * (3 - 2 * x)


def _script(mover: Block, xy: np.ndarray, base: float, hop: float, turn: np.ndarray) -> np.ndarray:
    """Carries a block to `xy` with its underside at height `base`, over an arc `hop` high, turning it on the way."""
    travel = _ease(0.05, 0.85)
    rotations = Rotation.from_rotvec(travel[:, None] * turn).as_matrix() @ mover.pose[:3, :3]
    underside = base * _ease(0.0, 0.5) + hop * (_ease(0.0, 0.35) - _ease(0.6, 0.95))
    across = mover.xy + travel[:, None] * (xy - mover.xy)
    return rigid(rotations, np.column_stack([across, underside + mover.height_of_centre(rotations)]))


def attempt(
    rng: np.random.Generator, world: World, move: str, turn_kind: str = "none", relation: str | None = None
) -> Task | None:
    """A task of one kind for two random blocks, if it can be done. The move `point` is to a spot that no words name."""
    blocks = world.scene.blocks
    index, other_index = rng.choice(len(blocks), 2, replace=False)
    mover, other = blocks[index], blocks[other_index]
    turn = _turn(rng, turn_kind, mover, other)
    if turn is None or (mover.colour == other.colour and move != "point"):
        return None
    words, xy, base, hop = "", mover.xy, 0.0, 0.0
    if move == "lift":
        words, base = f"{rng.choice(['lift', 'raise', 'pick up'])} {{}}", rng.uniform(0.115, 0.125)
    elif move != "stay":
        relation = relation or _pick(rng, _RELATION_ODDS)
        words = f"{rng.choice(['put', 'move', 'place'])} {{}} {relation} {_name(rng, other)}"
        xy = other.xy + RELATIONS[relation] + rng.uniform(-0.004, 0.004, 2)
        if move == "point":
            words = f"{words.split()[0]} {{}} {rng.choice(['there', 'to there'])}"
            xy = xy if relation == "on top of" else rng.uniform(-REACH, REACH)
        base, hop = (2 * other.half_size[2], 0.03) if relation == "on top of" else (0.0, 0.075)
        if (np.abs(xy) > REACH).any() or np.hypot(*(xy - mover.xy)) < 0.06:
            return None
    poses = _script(mover, xy, base, hop, turn[1])
    if not world.is_clear(int(index), poses[::-1]):  # Most faults are at the goal, so look there first.
        return None
    clauses, name = [clause for clause in (words, turn[0]) if clause], _name(rng, mover)
    return Task(" and ".join(clauses).format("this" if move == "point" else name, "it"), int(index), poses)


def sample_task(rng: np.random.Generator, world: World, pointed: bool = False) -> Task:
    """A random task that can be done in this world without a collision. If `pointed`, words alone may not do."""
    moves, turns = (_POINTED_MOVES, _POINTED_TURNS) if pointed else (_MOVES, _TURNS)
    while True:
        move, turn = _pick(rng, moves), _pick(rng, turns)
        # Keeping the kind of task over several tries stops the easy kinds from crowding out the rest.
        for _ in range(_TRIES if (move, turn) != ("stay", "none") else 0):
            if task := attempt(rng, world, move, turn):
                return task
