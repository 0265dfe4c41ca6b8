"""The subcommands: each reads its flags, calls the library and says what it wrote."""

from __future__ import annotations

import os
from pathlib import Path
from typing import TYPE_CHECKING

from absl import flags

from dreamtraj_jax.data.errors import InputError, about

from .arguments import Arguments, command, config_flag, flag, required
from .cluster import CLUSTER_FLAGS, join_cluster, share_cores
from .shards import find_shard, wait_for_other_ranks

if TYPE_CHECKING:
    from ml_collections import ConfigDict

    from dreamtraj_jax.data.dataset import Records

_OUT = required("out", "The folder to write.")
_CLIPS = required("clips", "A folder that holds clips.jsonl, or a JSON Lines or CSV manifest.")
_RECORDS = required("records", "A folder that export wrote.")
_COUNT = flag(flags.DEFINE_integer, "count", 500, "How many clips to simulate.", lower_bound=1, upper_bound=1_000_000)
_SEED = flag(flags.DEFINE_integer, "seed", 0, "Chooses the scenes.", lower_bound=0)
_FAILURES_SHOWN = 20


def _export(clips_path: Path, out: Path, config: ConfigDict, shard: int = 0, shards: int = 1) -> None:
    # PyTorch's idle threads spin, which slows a CPU export tenfold once anything else, such as a shard, wants a core.
    os.environ.setdefault("GOMP_SPINCOUNT", "0" if shards > 1 else "5000")
    from dreamtraj_jax.data.caveats import pocket_caveat
    from dreamtraj_jax.data.clips import load_clips

    clips = load_clips(clips_path, required=["instruction", "image"])
    from dreamtraj_jax.data.records import FAILURES
    from feature_export.export import export as export_clips

    for note in pocket_caveat(config.export.weights, (clip.source for clip in clips)):
        print(note)
    if maskless := sum(clip.mask is None for clip in clips):
        print(f"{maskless} clips have no mask, so the whole frame stands for the object.")
    outcome = export_clips(clips, out, config, shard, shards)
    wait_for_other_ranks(os.environ)
    state = "the dataset is complete" if outcome.complete else f"shard {shard}/{shards} is done, but others are not"
    if outcome.failures:
        lines = [f"  clip {name!r}: {cause}" for name, cause in outcome.failures.items()][:_FAILURES_SHOWN]
        advice = f"They are listed in {out / FAILURES}. Mend or remove them, and run the same command again."
        raise InputError("\n".join([f"{len(outcome.failures)} of {len(clips)} clips failed:", *lines, advice]))
    print(f"Exported {outcome.exported} clips to {out}; {state}.")
    if outcome.failed_elsewhere:
        print(f"{outcome.failed_elsewhere} clips of other shards have failed; they are listed in {out / FAILURES}.")


def learning_config(arguments: Arguments) -> ConfigDict:
    """The config of a command that reads records: by default, the one that made them."""
    from dreamtraj_configs import stored_config
    from dreamtraj_jax.data.files import differences, read_stamp

    made = read_stamp(arguments.path("records"), "records")["config"]
    config = arguments.named_config() if arguments.config else stored_config(made, arguments.overrides)
    for change in differences(made["export"], config.export.to_dict(), "export."):
        if change.split()[0] in arguments.overrides:
            raise InputError(f"{change}, but the records fix it; export again to change it")
    if arguments.config and config.name != made["name"]:
        print(f"Learning as {config.name} does, from records exported as {made['name']}.")
    return config


def _records(arguments: Arguments, config: ConfigDict) -> Records:
    from dreamtraj_jax.data.dataset import load_records
    from dreamtraj_jax.learning.processes import together

    return together(lambda: load_records(arguments.path("records"), config.machine.memory_gb))


def _cross_validate(records: Records, config: ConfigDict, out: Path) -> None:
    from dreamtraj_jax.evaluation.crossval import cross_validate
    from dreamtraj_jax.learning.processes import is_first

    metrics = cross_validate(records, config, out)
    if is_first():
        _show("Reader", metrics, out)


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
    config, out = arguments.named_config(), arguments.path("out")
    share_cores(config)
    from dreamtraj_jax.data.dataset import load_records
    from dreamtraj_jax.tabletop.simulate import simulate as simulate_clips

    _export(simulate_clips(out / "clips", arguments.count, arguments.seed), out / "records", config)
    _cross_validate(load_records(out / "records", config.machine.memory_gb), config, out / "run")


@command(_OUT, _COUNT, _SEED, extras=["sim"], configurable=False)
def simulate(arguments: Arguments) -> None:
    """Write clips of a simulated tabletop."""
    from dreamtraj_jax.tabletop.simulate import simulate as simulate_clips

    manifest = simulate_clips(arguments.path("out"), arguments.count, arguments.seed)
    print(f"{arguments.count} clips are listed in {manifest}")


@command(
    _CLIPS,
    _OUT,
    flag(flags.DEFINE_string, "shard", None, "I/N: do part I of N, from 0; by default as Slurm or torchrun say."),
    config_flag("pocket"),
    extras=["export"],
)
def export(arguments: Arguments) -> None:
    """Read a frozen video model on each clip, into TFDS records."""
    shard = find_shard(arguments.shard, os.environ)
    _export(arguments.path("clips"), arguments.path("out"), arguments.named_config(), *shard)


@command(_RECORDS, _OUT, config_flag("the one that made the records"), *CLUSTER_FLAGS)
def crossval(arguments: Arguments) -> None:
    """Cross-validate a Reader by group, beside three baselines."""
    config = learning_config(arguments)
    if not join_cluster(arguments, os.environ):
        share_cores(config)
    _cross_validate(_records(arguments, config), config, arguments.path("out"))


@command(_RECORDS, _OUT, config_flag("the one that made the records"), *CLUSTER_FLAGS)
def train(arguments: Arguments) -> None:
    """Train one Reader on all clips, for predict."""
    config = learning_config(arguments)
    join_cluster(arguments, os.environ)
    records = _records(arguments, config)
    from dreamtraj_jax.reader.train import train as train_reader

    model = train_reader(records, config, arguments.path("out"))
    size = sum(array.size for array in model.parameters.values())
    print(f"A Reader of {size:,} parameters, trained on {len(records)} clips, is in {arguments.path('out')}")
    if records.unlabelled or records.failed:
        print(f"Left out: {records.unlabelled} clips with no poses and {records.failed} that failed to export.")


@command(_CLIPS, required("predictions", "A .npz with ids (N,) and poses (N, 13, 4, 4)."), _OUT, configurable=False)
def evaluate(arguments: Arguments) -> None:
    """Score anyone's predictions against the clips' poses."""
    from dreamtraj_jax.evaluation.evaluate import evaluate as score

    out = arguments.path("out")
    _show("Predictions", score(arguments.path("clips"), arguments.path("predictions"), out), out)


@command(
    required("image", "The photo."),
    required("instruction", "What should happen."),
    _OUT,
    flag(flags.DEFINE_string, "model", None, "A folder that train wrote; by default the pocket Reader in the package."),
    flag(flags.DEFINE_string, "mask", None, "An image or .npy of the object's pixels. Give this or --box."),
    flag(flags.DEFINE_string, "box", None, "x0,y0,x1,y1 around the object, in pixels."),
    flag(flags.DEFINE_string, "depth", None, "The object's depth in metres, or a depth map's file."),
    flag(flags.DEFINE_string, "depth_scale", None, "The metres in one unit of the depth map: 0.001 for millimetres."),
    flag(flags.DEFINE_string, "intrinsics", None, "fx,fy,cx,cy in pixels. With --depth, the result is in metres."),
    flag(flags.DEFINE_string, "duration_s", None, "How long the motion takes; by default the training clips' median."),
    extras=["export"],
)
def predict(arguments: Arguments) -> None:
    """Predict one object's trajectory from an image and an instruction."""
    from dreamtraj_jax.data.weights import LOCATIONS

    movable = ("sample.", "machine.", *(f"export.{key}" for key in LOCATIONS))
    arguments.refuse_overrides(movable, "the model fixes all but sampling, the machine, and where the weights lie")
    from .photo import read_photo

    photo, out = read_photo(arguments), arguments.path("out")
    from .predictor import Predictor

    with about("--model"):
        predictor = Predictor(arguments.model and arguments.path("model"), arguments.overrides)
    trajectory = predictor.predict(photo)
    notes = predictor.notes(trajectory)
    trajectory.save(out, photo.image, {"instruction": photo.instruction, "notes": notes})
    print(*notes, f"Wrote trajectory.json, trajectory.tum and overlay.png in {out}", sep="\n")


@command(_OUT, extras=["sim", "export"])
def train_pocket(arguments: Arguments) -> None:
    """Train the pocket backbone from nothing. --config.KEY=value changes configs/pocket_backbone.py."""
    from dreamtraj_configs import override, pocket_backbone

    config = override(pocket_backbone.get_config(), arguments.overrides)
    from dreamtraj_jax.tabletop.episodes import Stream, episodes
    from feature_export.pocket.train import train_pocket as train_backbone

    videos = ((episode.film(every=4).rgb, episode.task.instruction) for episode in episodes(Stream.BACKBONE, 0))
    weights = train_backbone(videos, config, arguments.path("out"))
    print(f"Use the new backbone with --config.export.weights={weights.resolve()}")
