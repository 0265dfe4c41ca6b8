"""`dreamtraj probe`: one export with every candidate tap, and then the choice among them."""

from __future__ import annotations

import os

from absl import flags

from dreamtraj_jax.data.errors import InputError, about

from .arguments import CLIPS, OUT, Arguments, command, config_flag, flag
from .commands import export_clips
from .shards import SHARD, find_shard

_RECORDS = "records"


def _steps(given: str | None, count: int) -> list[int]:
    if not given:
        return list(range(0, count, max(count // 20, 1)))
    try:
        steps = sorted({int(step) for step in given.replace(",", " ").split()})
    except ValueError:
        steps = []
    if len(steps) < 2 or steps[0] < 0 or steps[-1] >= count:
        raise InputError(f"--steps={given} must be two or more of the steps from 0 to {count - 1}")
    return steps


@command(
    CLIPS,
    OUT,
    flag(flags.DEFINE_string, "steps", None, "For steps: which to try, such as 0,8,16; by default 20, evenly spread."),
    SHARD,
    config_flag("pocket"),
    extras=["export"],
    choices=("heads", "steps"),
)
def probe(arguments: Arguments) -> None:
    """Score every attention head, or denoising step, and write a config with the best."""
    config, out, of_heads = arguments.named_config(), arguments.path("out"), arguments.choice == "heads"
    if config.export.kind != "wan":
        raise InputError(f"{config.name} has no video model, and so no tracks to probe")
    if of_heads and arguments.steps:
        raise InputError("--steps goes with probe steps")
    *earlier, last = [config.export.read_step] if of_heads else _steps(arguments.steps, config.export.steps)
    from dreamtraj_configs import stored_config
    from dreamtraj_jax.data.clips import load_clips
    from dreamtraj_jax.data.dataset import load_records
    from dreamtraj_jax.data.files import claim
    from dreamtraj_jax.evaluation import probes
    from feature_export.wan.loading import attention_heads, first_low_noise_step

    # A generated clip's poses are the backbone's own motion, which any track would match too well.
    clips = load_clips(arguments.path("clips"), ["instruction", "image"])
    clips = [clip for clip in clips if clip.poses is not None and not clip.generated]
    with about(arguments.clips):
        probes.require_groups([clip.group for clip in clips])
    heads = attention_heads(config.export) if of_heads else config.export.track_heads[:1]
    taps = {
        "track_heads": heads,
        "earlier_steps": earlier,
        "read_step": last,
        "start": False,
        "points": False,
        "hidden_blocks": [0],
        "pooling": ["scene"],
    }
    wide = stored_config(config.to_dict(), {f"export.{key}": value for key, value in taps.items()})
    claim(out, f"probe {arguments.choice}", {}, probes.OUTPUTS)
    if not export_clips(clips, out / _RECORDS, wide, *find_shard(arguments.shard, os.environ)):
        return
    records, seed = load_records(out / _RECORDS, memory_gb=0), config.crossval.seed
    if of_heads:
        probed = probes.probe_heads(records, len(config.export.track_heads), seed)
    else:
        probed = probes.probe_steps(records, first_low_noise_step(config.export), seed)
    print(f"\n{probed.save(out, config.to_dict())}")
    print(f"Plot: {out / probes.PLOT}")
    print(f"Export with --config={out / probes.CONFIG}; crossval then leaves the choosing clips unscored.")
