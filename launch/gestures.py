"""The subcommands that teach a backbone gestures, and render its video plans."""

from __future__ import annotations

from typing import TYPE_CHECKING

from absl import flags

from dreamtraj_jax.data.errors import InputError, failed_clips

from .arguments import OUT, Arguments, command, config_flag, flag, require_extra, required, text_flag

if TYPE_CHECKING:
    from feature_export.gestures.examples import Examples

_OF_ONE_IMAGE = ("image", "instruction", "this", "there")


def _simulated(count: int) -> Examples:
    from dreamtraj_jax.tabletop.episodes import Stream, pointed_episode
    from feature_export.gestures.examples import Example, Examples

    def read(index: int, stride: int) -> Example:
        episode = pointed_episode(Stream.BACKBONE, 0, index)
        return Example(episode.film(stride).rgb, episode.task.instruction, episode.gesture)

    return Examples(read, count, range(count), "tabletop")


@command(
    OUT,
    text_flag("clips", "Clips with a video; those with this and there teach the branch. By default, the tabletop."),
    flag(flags.DEFINE_enum, "backbone", "pocket", "Which Wan.", enum_values=["pocket", "ti2v_5b", "a14b"]),
    extras=["export"],
)
def train_gestures(arguments: Arguments) -> None:
    """Teach a backbone to follow gestures. --config.KEY=value changes configs/gesture_branch.py."""
    from dreamtraj_configs import gesture_branch, override

    gesture_branch.check(config := override(gesture_branch.get_config(arguments.backbone), arguments.overrides))
    if not arguments.clips:
        require_extra("sim")
    from feature_export.gestures import examples, train

    count = config.examples.simulated
    source = examples.of_clips(arguments.local_path("clips")) if arguments.clips else _simulated(count)
    changes = train.train_gestures(source, config, arguments.local_path("out"))
    flags_for_it = (f"--config.export.{key}={value}" for key, value in changes.items())
    print(f"Use it with --config=gestures:{arguments.backbone}", *flags_for_it)


def _plan_one(arguments: Arguments) -> None:
    from dreamtraj.planner import Planner, photo_query
    from dreamtraj_jax.data.caveats import pocket_caveat
    from dreamtraj_jax.data.images import fitted
    from dreamtraj_jax.data.videos import resized, write_gif, write_video

    out = arguments.path("out")
    if not (write := {".mp4": write_video, ".gif": write_gif}.get(out.suffix.lower())):
        raise InputError(f"--out={out} must end in .mp4 or .gif")
    query = photo_query(arguments.image, arguments.instruction, arguments.this, arguments.there, "--")
    config = arguments.named_config("pocket" if query.gesture is None else "gestures:pocket")
    (video,) = Planner(config).generate([query])
    # The backbone may have stretched the image.
    write(out, resized(video, fitted(query.image.size, max(*video.shape[1:3], 256))), config.cascade.fps)
    print(*pocket_caveat(config.export.weights, ["unknown"]), f"Wrote {out}", sep="\n")


def _plan_clips(arguments: Arguments) -> None:
    if extra := [name for name in arguments.given() if name in _OF_ONE_IMAGE]:
        raise InputError(f"--{extra[0]} has no effect with --clips, whose rows say that for each image")
    require_extra("data")
    from dreamtraj.planner import Planner
    from dreamtraj_jax.data.clips import load_clips
    from feature_export.plans import batch

    clips, out = load_clips(arguments.path("clips"), ["instruction", "image"]), arguments.local_path("out")
    planner = Planner(config := arguments.named_config())
    done = batch.plan_clips(clips, out, planner.generate, config, planner.settings, arguments.perceptual)
    print(f"{len(clips) - len(done.failures)} plans are listed in {out / batch.SCORES}.")
    if not config.export.gestures and any(clip.there for clip in clips):
        print("The clips' this and there are not used; a config with a branch, such as gestures:pocket, uses them.")
    if (metrics := done.metrics)["clips"]:
        figures = (f"{name} {value:.3f}" for name, value in metrics.items() if isinstance(value, float))
        print(f"Means over {metrics['clips']} with a true video: {', '.join(figures)}.")
    print(*metrics["notes"], sep="\n", end="\n" * bool(metrics["notes"]))
    if done.failures:
        raise failed_clips(done.failures, len(clips), "Mend or remove them, and run the same command again.")


@command(
    text_flag("image", "The photo."),
    text_flag("instruction", "What should happen."),
    text_flag("this", "x,y of a pixel on the object."),
    text_flag("there", "x,y of the pixel where its middle is to end."),
    text_flag("clips", "In place of those, a manifest. Plans are scored against its videos."),
    required("out", "An .mp4 or .gif file; with --clips, a folder."),
    flag(flags.DEFINE_bool, "perceptual", False, "With --clips, add LPIPS, FID and FVD."),
    config_flag("pocket, or with --this gestures:pocket"),
    extras=["export"],
)
def plan(arguments: Arguments) -> None:
    """Render the backbone's video plan, or score plans against true videos."""
    if not arguments.clips and not (arguments.image and arguments.instruction):
        raise InputError("give --image and --instruction, or else --clips")
    if arguments.perceptual and not arguments.clips:
        raise InputError("--perceptual goes with --clips")
    if arguments.perceptual:
        require_extra("perceptual")
    (_plan_clips if arguments.clips else _plan_one)(arguments)
