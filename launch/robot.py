"""The subcommands that train DiVA and run controllers on the tabletop."""

from __future__ import annotations

import os

from absl import flags

from dreamtraj_jax.data.errors import InputError, tally

from .arguments import OUT, Arguments, command, config_flag, flag, require_extra
from .cluster import CLUSTER_FLAGS, join_cluster, share_cores


@command(
    OUT,
    flag(flags.DEFINE_string, "demonstrations", None, "A folder for them that runs can share; by default in --out."),
    flag(flags.DEFINE_enum, "config", "pocket", "--config.a.b=value changes one key.", enum_values=["pocket", "paper"]),
    *CLUSTER_FLAGS,
    extras=["sim"],
)
def train_policy(arguments: Arguments) -> None:
    """Simulate demonstrations, and train DiVA on them."""
    from dreamtraj_configs import diva, override

    diva.check(config := override(diva.get_config(arguments.config), arguments.overrides))
    out = arguments.local_path("out")
    folder = arguments.local_path("demonstrations") if arguments.demonstrations else out / "demonstrations"
    from dreamtraj_jax.tabletop.demonstrate import demonstrate

    demonstrate(folder, **config.demonstrations)  # Once joined, processes would give up waiting for it.
    if not join_cluster(arguments, os.environ):
        share_cores(1)
    from dreamtraj_jax.policy import demonstrations, train

    learnt = train.train_policy(demonstrations.Demonstrations(folder), config, out)
    count = sum(x.size for x in learnt.parameters.values())
    print(f"A policy of {count:,} parameters is in {out}. Try it with: dreamtraj rollout --policy={out}")


@command(
    OUT,
    flag(flags.DEFINE_integer, "seed", 0, "Chooses the scenes.", lower_bound=0),
    flag(flags.DEFINE_integer, "scenes", 200, "How many of each split.", lower_bound=1, upper_bound=100_000),
    flag(flags.DEFINE_integer, "videos", 5, "How many of each split to film.", lower_bound=0),
    flag(flags.DEFINE_string, "model", None, "A Reader for gestures, to execute; by default the one in the package."),
    flag(flags.DEFINE_string, "policy", None, "In place of a Reader, a folder that train-policy wrote."),
    config_flag("gestures:pocket. It makes the plans of a --policy; with pocket, they come from the words alone"),
    flag(flags.DEFINE_bool, "expert", False, "Run the script that knows the true poses, as a ceiling."),
    extras=["sim"],
)
def rollout(arguments: Arguments) -> None:
    """Pick and place on the simulated tabletop, with a gripper, and report the success."""
    if len(ways := [name for name in ("model", "policy", "expert") if getattr(arguments, name)]) > 1:
        raise InputError(f"--{ways[0]} and --{ways[1]} each choose the controller; give one")
    from dreamtraj import controllers
    from dreamtraj_jax.data.tables import aligned
    from dreamtraj_jax.policy.diva import PLAN
    from dreamtraj_jax.policy.saved import load_policy
    from dreamtraj_jax.tabletop import rollout as rolling

    out, configured = arguments.local_path("out"), bool(arguments.config or arguments.overrides)
    if arguments.expert:
        chosen = controllers.Chosen(None, {"controller": "scripted expert"}, configurable=False)
    elif arguments.policy:
        if (learnt := load_policy(arguments.path("policy"))).shape.goal == PLAN:
            require_extra("export")
        chosen = controllers.diva(learnt, arguments.config, arguments.overrides)
    else:
        require_extra("export")
        if arguments.config:
            raise InputError("--config goes with --policy; a Reader has its own")
        chosen = controllers.trajectory(arguments.model, arguments.overrides)
    if configured and not chosen.configurable:
        raise InputError(f"a config has no effect on this controller ({chosen.described['controller']})")
    found = rolling.roll_out(
        chosen.controller, chosen.described, out, arguments.seed, arguments.scenes, arguments.videos
    )
    print(*aligned(rolling.table({found["controller"]: found})), sep="\n")
    if refusals := found["refusals"]:
        print(f"The controller refused {len(refusals)} scenes, which count as failures:", tally(refusals), sep="\n")
    print(f"Percent of {arguments.scenes} simulated scenes each, with 95% intervals. Wrote {out / rolling.METRICS}")
