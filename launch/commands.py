"""The subcommands: each reads its flags, calls the library and says what it wrote."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from dreamtraj_jax.data.errors import failed_clips

from .arguments import CLIPS, FOLDS, OUT, Arguments, command, config_flag, flag, required
from .cluster import CLUSTER_FLAGS, join_cluster, share_cores
from .shards import SHARD, find_shard, wait_for_other_ranks

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from dreamtraj_jax.data.clips import Clip

_RECORDS = required("records", "A folder that export wrote.")
_COUNT = flag(flags.DEFINE_integer, "count", 500, "How many clips to simulate.", lower_bound=1, upper_bound=1_000_000)
_SEED = flag(flags.DEFINE_integer, "seed", 0, "Chooses the scenes.", lower_bound=0)


def _clips_to_export(path: Path) -> list[Clip]:
    from dreamtraj_jax.data.clips import load_clips

    return load_clips(path, required=["instruction", "image"])


def export_clips(clips: Sequence[Clip], out: Path, config: ConfigDict, shard: int = 0, shards: int = 1) -> bool:
    """Says what it did, and whether the dataset is complete."""
    # PyTorch's idle threads spin, which slows a CPU export tenfold once anything else, such as a shard, wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "0" if shards > 1 else "5000")
    from dreamtraj_jax.data.caveats import maskless, pocket_caveat
    from dreamtraj_jax.data.files import FAILURES
    from dreamtraj_jax.data.taps import reads_gestures
    from feature_export.export import export as run_export

    for note in pocket_caveat(config.export.weights, (clip.source for clip in clips)):
        print(note)
    if count := sum(clip.mask is None for clip in clips):
        print(f"{count} clips have no mask, so {maskless(config.grounding.detector, reads_gestures(config.export))}.")
    outcome = run_export(clips, out, config, shard, shards)
    wait_for_other_ranks(os.environ)
    state = "the dataset is complete" if outcome.complete else f"shard {shard}/{shards} is done, but others are not"
    if outcome.failures:
        advice = f"They are listed in {out / FAILURES}. Mend or remove them, and run the same command again."
        raise failed_clips(outcome.failures, len(clips), advice)
    print(f"Exported {outcome.exported} clips to {out}; {state}.")
    if outcome.failed_elsewhere:
        print(f"{outcome.failed_elsewhere} clips of other shards have failed; they are listed in {out / FAILURES}.")
    return outcome.complete


def learning_config(arguments: Arguments) -> ConfigDict:
    from dreamtraj.api import learning_config

    return learning_config(arguments.records, arguments.config, arguments.overrides)


def _members(config: ConfigDict) -> int:
    return int(config.crossval.folds * (1 + config.crossval.instruction_only))


def _show(name: str, metrics: dict[str, object], out: Path) -> None:
    from dreamtraj_jax.data.files import absolute
    from dreamtraj_jax.evaluation.report import REPORT_FILE
    from dreamtraj_jax.evaluation.table import table_text

    print(f"\n{table_text(name, metrics)}\n\nReport: {absolute(out / REPORT_FILE)}")


@command(
    flag(flags.DEFINE_string, "out", "demo", "The folder to write."),
    _COUNT,
    _SEED,
    config_flag("pocket"),
    extras=["sim", "export"],
)
def demo(arguments: Arguments) -> None:
    """Simulate clips, export them and cross-validate a Reader."""
    config, out = arguments.named_config(), arguments.local_path("out")
    share_cores(_members(config))
    import dreamtraj
    from dreamtraj_jax.tabletop.simulate import simulate as simulate_clips

    export_clips(
        _clips_to_export(simulate_clips(out / "clips", arguments.count, arguments.seed)), out / "records", config
    )
    metrics = dreamtraj.cross_validate(out / "records", out / "run", arguments.config or "pocket", arguments.overrides)
    _show("Reader", metrics, out / "run")


@command(
    OUT,
    _COUNT,
    _SEED,
    flag(flags.DEFINE_bool, "gestures", False, "Scenes that words alone may not settle, with this and there."),
    extras=["sim"],
    configurable=False,
)
def simulate(arguments: Arguments) -> None:
    """Write clips of a simulated tabletop."""
    from dreamtraj_jax.tabletop.simulate import simulate as simulate_clips

    manifest = simulate_clips(arguments.local_path("out"), arguments.count, arguments.seed, gestures=arguments.gestures)
    print(f"{arguments.count} clips are listed in {manifest}")


@command(
    CLIPS,
    OUT,
    SHARD,
    config_flag("pocket"),
    extras=["export"],
)
def export(arguments: Arguments) -> None:
    """Read a frozen video model on each clip, into TFDS records."""
    shard = find_shard(arguments.shard, os.environ)
    config = arguments.named_config()
    export_clips(_clips_to_export(arguments.path("clips")), arguments.path("out"), config, *shard)


@command(_RECORDS, OUT, FOLDS, config_flag("the one that made the records"), *CLUSTER_FLAGS)
def crossval(arguments: Arguments) -> None:
    """Cross-validate a Reader by group, beside three baselines."""
    config = learning_config(arguments)
    if not join_cluster(arguments, os.environ):
        share_cores(_members(config))
    import dreamtraj
    from dreamtraj_jax.learning.processes import is_first

    metrics = dreamtraj.cross_validate(
        arguments.records, arguments.out, arguments.config, arguments.overrides, arguments.folds
    )
    if is_first():
        _show("Reader", metrics, arguments.path("out"))


@command(_RECORDS, OUT, config_flag("the one that made the records"), *CLUSTER_FLAGS)
def train(arguments: Arguments) -> None:
    """Train one Reader on all clips, for predict."""
    config = learning_config(arguments)
    if not join_cluster(arguments, os.environ):
        share_cores(1 + config.predict.calibrate)
    import dreamtraj

    used = dreamtraj.train(arguments.records, arguments.out, arguments.config, arguments.overrides)
    print(f"A Reader of {used['parameters']:,} parameters, trained on {used['clips']} clips, is in {arguments.out}")
    if any(left := (used["clips_without_poses"], used["clips_not_exported"])):
        print("Left out: {} clips with no poses and {} that failed to export.".format(*left))
    if config.predict.calibrate and not used["spread_calibrated"]:
        print("There are too few clips to calibrate the spread; that takes about 100, in 5 groups or more.")


@command(
    CLIPS,
    required("predictions", "A .npz with ids (N,) and poses (N, 13, 4, 4)."),
    OUT,
    flag(flags.DEFINE_string, "protocol", "dreamtraj", "dreamtraj, objectforesight, objectforesight_13 or egoscaler."),
    flag(
        flags.DEFINE_float, "step_s", None, "The seconds between an ObjectForesight protocol's poses, if not its own."
    ),
    FOLDS,
    flag(flags.DEFINE_bool, "score_generated", False, "Score generated clips too, whose poses are a model's guess."),
    configurable=False,
)
def evaluate(arguments: Arguments) -> None:
    """Score anyone's predictions against the clips' poses."""
    import dreamtraj

    options = {name: getattr(arguments, name) for name in ("folds", "step_s", "score_generated")}
    metrics = dreamtraj.evaluate(
        arguments.clips, arguments.predictions, arguments.out, arguments.protocol.lower(), **options
    )
    _show("Predictions", metrics, arguments.path("out"))


@command(OUT, extras=["sim", "export"])
def train_pocket(arguments: Arguments) -> None:
    """Train the pocket backbone from nothing. --config.KEY=value changes configs/pocket_backbone.py."""
    from dreamtraj_configs import override, pocket_backbone

    config = override(pocket_backbone.get_config(), arguments.overrides)
    from dreamtraj_jax.tabletop.episodes import Stream, episodes
    from feature_export.pocket.train import train_pocket as train_backbone

    videos = ((episode.film(every=4).rgb, episode.task.instruction) for episode in episodes(Stream.BACKBONE, 0))
    weights = train_backbone(videos, config, arguments.local_path("out"))
    print(f"Use the new backbone with --config.export.weights={weights.resolve()}")
