"""`dreamtraj import`: every recording under a root, side by side, into one folder of clips."""

from __future__ import annotations

import dataclasses
import math
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np

from dreamtraj_jax.data import corpora
from dreamtraj_jax.data.errors import InputError, reading
from dreamtraj_jax.data.files import STAMP, claim, digest, exclusive, read_json, safe_name, write_json
from dreamtraj_jax.data.importing.alignment import aligned, is_turned
from dreamtraj_jax.data.importing.recording import Action, Recording
from dreamtraj_jax.data.importing.saving import Chosen, has_camera, save_clips
from dreamtraj_jax.data.importing.selection import Rules, Selection
from dreamtraj_jax.data.manifest import LISTED, add_rows, own_manifest
from dreamtraj_jax.data.tables import write_csv
from dreamtraj_jax.data.workers import in_parallel

DROPPED = "dropped.csv"
_DONE = "recordings"
_OUTPUTS = (DROPPED, LISTED, "image", "mask", "depth", "poses", "video", "video_poses")


@dataclasses.dataclass(frozen=True)
class Given:
    """What a corpus's files may leave unsaid. Its module's `GIVEN` names those that it takes."""

    fps: float | None = None
    intrinsics: Sequence[float] | None = None
    unit: float | None = None  # In metres.
    axes: str | None = None
    instruction: str | None = None
    object: str | None = None

    def applied_to(self, recording: Recording) -> Recording:
        if self.fps and recording.times is not None:
            raise InputError(f"{recording.name} has times of its own, so --fps has no effect")
        things = [
            dataclasses.replace(
                thing,
                noun=self.object or thing.noun,
                actions=[Action(self.instruction)] if self.instruction else thing.actions,
            )
            for thing in recording.things
        ]
        changes: dict[str, Any] = {
            "rate_hz": self.fps,
            "timed": self.fps and True,
            "intrinsics": self.intrinsics and np.array(self.intrinsics) if recording.intrinsics is None else None,
            "metres": self.unit,
            "axes": self.axes,
        }
        return dataclasses.replace(recording, things=things, **{k: v for k, v in changes.items() if v is not None})


@dataclasses.dataclass(frozen=True)
class Outcome:
    manifest: Path
    dropped_file: Path
    recordings: int
    clips: int
    dropped: list[list[Any]]
    notes: list[str]
    failures: list[str]


def _notes(recording: Recording) -> list[str]:
    notes = {
        "Some recordings have no frames, so their clips can be scored but not exported.": not recording.frames,
        "Some recordings have no camera. Their poses keep the world's axes, and have world_frame set.": (
            not has_camera(recording)
        ),
        "Some recordings have no frame rate, so their clips have no duration_s.": not recording.timed,
        "Some objects' shapes were not found, so their poses keep the corpus's origin, which may not be the centre.": (
            any(thing.centre is None for thing in recording.things)
        ),
    }
    return [*recording.notes, *(text for text, applies in notes.items() if applies)]


@dataclasses.dataclass(frozen=True)
class _Importer:
    corpus: str
    root: Path
    out: Path
    given: Given
    rules: Rules
    video: bool

    def _select(self, recording: Recording) -> tuple[list[Chosen], list[list[Any]]]:
        size = recording.frames.size[:: -1 if is_turned(recording) else 1] if recording.frames else None
        chosen, dropped = dict[str, Chosen](), list[list[Any]]()
        for thing, take in zip(recording.things, aligned(recording), strict=True):
            if late := [a for a in thing.actions or () if not 0 <= a.first <= (a.last or a.first) < len(take)]:
                span = f"{late[0].instruction!r} spans frames {late[0].first} to {late[0].last}"
                raise InputError(f"{span}, but {thing.track.source} has {len(take)} frames")
            # A guessed frame rate is no ground for cutting up an action that the corpus gives whole.
            rules = (
                dataclasses.replace(self.rules, max_s=math.inf) if thing.actions and not recording.timed else self.rules
            )
            found = Selection(take, thing.actions, rules, size, thing.visibility, has_camera(recording))
            dropped += [[recording.name, thing.name, *span, reason] for span, reason in sorted(found.dropped)]
            for clip in (Chosen(self.corpus, recording, thing, take, cut) for cut in found.cuts):
                if chosen.setdefault(clip.id, clip) is not clip:
                    dropped.append([recording.name, thing.name, *clip.cut.span, "another action has the same frames"])
        return list(chosen.values()), dropped

    def _import(self, path: Path) -> dict[str, Any]:
        with reading(path, f"a recording of {self.corpus}"):  # A key or a shape that is not as the layout says.
            recording = self.given.applied_to(corpora.reader(self.corpus).read(path, self.root))
        if recording.frames and recording.intrinsics is None:
            raise InputError(f"{recording.frames.source} needs its camera: give --intrinsics=fx,fy,cx,cy")
        chosen, dropped = self._select(recording) if recording.things else ([], [])
        dropped += [] if recording.things else [[recording.name, "", "", "", "it has no object poses"]]
        tracks = (np.rint(1e5 * clip.take.part(*clip.cut.span).track()).astype(int) for clip in chosen)
        content = digest(repr([bool(recording.frames), *((clip.row(), clip.has_mask()) for clip in chosen)]), *tracks)
        done = self.out / self.corpus / _DONE / f"{safe_name(recording.name)}.json"
        if done.exists():
            saved = read_json(done)
        elif (saved := {"digest": content, "rows": save_clips(chosen, self.out, self.video)})["rows"]:
            write_json(done, saved)
        if saved["digest"] != content:
            raise InputError(f"{path} has changed since {self.out} got it as {recording.name!r}; choose another --out")
        signs = sum(thing.track.sign_changes for thing in recording.things)
        return saved | {
            "name": recording.name,
            "place": digest(str(path.resolve())),
            "dropped": dropped,
            "notes": _notes(recording),
            "signs": signs,
        }

    def __call__(self, path: Path) -> dict[str, Any] | str:
        """What came of one recording, or why it failed."""
        try:
            return self._import(path)
        except InputError as error:
            return str(error)


def _list(results: Sequence[dict[str, Any]], manifest: Path, folder: Path) -> list[list[Any]]:
    """Adds each recording's rows to the manifest once only, so that a row deleted since stays deleted."""
    listed = read_json(folder / LISTED)["recordings"] if (folder / LISTED).exists() else {}
    if not manifest.exists():  # Every corpus's rows are due again.
        for other in manifest.parent.glob(f"*/{LISTED}"):
            write_json(other, {"recordings": {}})
        listed = {}
    # The same file may have another name under another root.
    places = {entry["place"] for entry in listed.values() if entry["clips"]}
    new = [r for r in results if r["place"] not in places and not listed.get(r["name"], {}).get("clips")]
    add_rows(manifest, (row for result in new for row in result["rows"]))
    listed |= {r["name"]: {"place": r["place"], "clips": len(r["rows"]), "dropped": r["dropped"]} for r in new}
    write_json(folder / LISTED, {"recordings": listed})
    dropped = [row for entry in listed.values() for row in entry["dropped"]]
    write_csv(folder / DROPPED, [["recording", "object", "first_frame", "last_frame", "reason"], *dropped])
    return dropped


def import_corpus(corpus: str, root: Path, out: Path, given: Given, rules: Rules, video: bool = True) -> Outcome:
    """A recording that fails does not stop the rest. Several corpora may share `out`."""
    reader, root = corpora.reader(corpus), root.absolute()
    if unused := [name for name, value in vars(given).items() if value and name not in reader.GIVEN]:
        raise InputError(f"--{unused[0]} has no effect with {corpus}")
    if not root.exists():
        raise InputError(f"{root} does not exist")
    paths = [path for path in reader.find(root) if not path.is_relative_to(out.absolute() / corpus)]
    if not paths:
        raise InputError(f"{root} holds no recording of {corpus}, whose layout is:\n{reader.__doc__}")
    manifest, folder = own_manifest(out), out / corpus
    folder.mkdir(parents=True, exist_ok=True)
    with exclusive(folder):
        if (folder / LISTED).exists() and not any(folder.glob("poses/*")):  # No clip came of the old settings.
            for name in (LISTED, DROPPED, STAMP):
                (folder / name).unlink(missing_ok=True)
        claim(folder, "import", {**vars(rules), "video": video}, _OUTPUTS)
        found = list(in_parallel(_Importer(corpus, root, out, given, rules, video), paths, "import", "recording"))
        results = [result for result in found if isinstance(result, dict)]
        dropped = _list(results, manifest, folder)
    notes = list(dict.fromkeys(note for result in results for note in result["notes"]))
    if signs := sum(result["signs"] for result in results):
        notes.append(f"Quaternions change sign {signs} times. That is harmless, as q and -q are one rotation.")
    clips, failures = sum(len(result["rows"]) for result in results), [x for x in found if isinstance(x, str)]
    return Outcome(manifest, folder / DROPPED, len(paths), clips, dropped, notes, failures)
