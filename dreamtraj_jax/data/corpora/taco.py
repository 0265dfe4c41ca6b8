"""Object_Poses/(ACTION, TOOL, TARGET)/SEQUENCE/ with tool_ID.npy and target_ID.npy, and the same folders under
Egocentric_Camera_Parameters and Egocentric_RGB_Videos; or loose SEQUENCE_obj_pose.npy files."""

from __future__ import annotations

from pathlib import Path

from dreamtraj_jax.data import number_files
from dreamtraj_jax.data.errors import InputError
from dreamtraj_jax.data.importing import sources
from dreamtraj_jax.data.importing.recording import Action, Recording, Thing, Track
from dreamtraj_jax.data.poses import load_array

GIVEN = ()
_LOOSE = "_obj_pose.npy"


def find(root: Path) -> list[Path]:
    start = root / "Object_Poses" if (root / "Object_Poses").is_dir() else root
    found = sources.walk(start, lambda name: name.endswith(_LOOSE) or (name.startswith("tool_") and ".npy" in name))
    return list(dict.fromkeys(path if path.name.endswith(_LOOSE) else path.parent for path in found))


def read(path: Path, root: Path) -> Recording:
    if path.is_file():
        thing = Thing("tool", Track(path, load_array(path)), "tool", [Action("")])
        return Recording(path.name.removesuffix(_LOOSE), [thing])
    words = [word.strip() for word in path.parent.name.strip("()").split(",")]
    if len(words) != 3:
        raise InputError(f"{path.parent} is not named (action, tool, target)")
    verb, tool, target = words
    action, things = Action(f"{verb} the {target} with the {tool}", verb), []
    for role, noun in (("tool", tool), ("target", target)):
        for file in sorted(path.glob(f"{role}_*.npy")):
            mesh = sources.above(path, f"[Oo]bject_[Mm]odels*/{file.stem.partition('_')[2]}_cm.obj")
            things.append(
                Thing(file.stem, Track(file, load_array(file)), noun, [action], sources.shape_centre(mesh, 0.01))
            )

    def twin(kind: str) -> Path:
        return path.parents[2] / kind / path.parent.name / path.name

    if not (camera := twin("Egocentric_Camera_Parameters")).is_dir():
        return Recording(path.name, things)
    lens, mount = camera / "egocentric_intrinsic.txt", camera / "egocentric_frame_extrinsic.npy"
    video = twin("Egocentric_RGB_Videos") / "color.mp4"
    return Recording(
        path.name,
        things,
        frames=sources.video_frames(video) if video.exists() else None,
        camera=Track(mount, load_array(mount)),
        camera_from_world=True,
        intrinsics=sources.pinhole(number_files.read_numbers(lens, 9, "a camera matrix").reshape(3, 3), lens),
    )
