"""The subcommands that build a set of clips."""

from __future__ import annotations

import contextlib
import functools
from typing import TYPE_CHECKING, Any

from absl import flags

from dreamtraj_jax.data import corpora
from dreamtraj_jax.data.errors import InputError, about, failed_clips, listed, tally

from .arguments import CLIPS, OUT, Arguments, command, flag, require_extra, required, text_flag

if TYPE_CHECKING:
    from dreamtraj_jax.data.annotation.drafting import Describe

_least = functools.partial(flag, flags.DEFINE_float, default=None, lower_bound=0, upper_bound=1e6)
_RULES = {
    "min_cm": "A clip must move this far from its start (default 2), or else",
    "min_deg": "turn this far (default 10).",
    "min_s": "The shortest clip, in seconds (default 0.4).",
    "max_s": "The longest clip, past which an action is cut (default 10).",
}


@command(
    required("root", "The corpus, a folder in it, or one recording."),
    OUT,
    flag(flags.DEFINE_bool, "select", True, "Cut into actions and filter; --noselect keeps each track whole."),
    *(_least(name, text=text) for name, text in _RULES.items()),
    flag(flags.DEFINE_bool, "video", True, "Save each clip's video, which annotate needs; --novideo is far quicker."),
    text_flag("fps", "Frames a second, where the files have no times."),
    text_flag("intrinsics", "fx,fy,cx,cy, where the files have none."),
    text_flag("unit", "Of a plain track's positions: m (the default), cm, mm, or a number of metres."),
    flag(flags.DEFINE_enum, "axes", None, "Of a plain track's camera.", enum_values=["opencv", "opengl", "ros"]),
    text_flag("instruction", "For every track, each of which is then one action."),
    text_flag("object", "The name of every track's object."),
    extras=["data"],
    configurable=False,
    choices=corpora.names,
)
def import_clips(arguments: Arguments) -> None:
    """Turn a public corpus, or your own pose tracks, into clips."""
    from dreamtraj_jax.data.importing.run import Given, import_corpus
    from dreamtraj_jax.data.importing.selection import Rules
    from dreamtraj_jax.data.values import depth_unit, number, numbers

    rules = {name: getattr(arguments, name) for name in _RULES if name in arguments.given()}
    if rules and not arguments.select:
        raise InputError(f"--{next(iter(rules))} has no effect with --noselect")
    parsers = {"fps": lambda x: number(x, positive=True), "intrinsics": lambda x: numbers(x, 4), "unit": depth_unit}
    given: dict[str, Any] = {}
    for name in Given.__annotations__.keys() & arguments.given():
        with about(f"--{name}"):
            given[name] = parsers.get(name, str.strip)(getattr(arguments, name))
    root, out = arguments.local_path("root"), arguments.local_path("out")
    done = import_corpus(arguments.choice, root, out, Given(**given), Rules(arguments.select, **rules), arguments.video)
    print(
        f"{done.recordings - len(done.failures)} recordings gave {done.clips} clips"
        + f", in {done.manifest}." * bool(done.clips)
    )
    if done.dropped:
        print(f"{len(done.dropped)} stretches were left out or cut; {done.dropped_file} has each with its reason:")
        print(tally(row[-1] for row in done.dropped))
    print(*done.notes, sep="\n", end="\n" * bool(done.notes))
    if done.failures:
        heading = f"{len(done.failures)} of {done.recordings} recordings failed:"
        raise InputError(listed(heading, done.failures, "Mend or remove them, and run the same command again."))
    if not done.clips:
        raise InputError("no clip was kept" + "; --noselect keeps each track whole" * arguments.select)


@command(
    CLIPS, text_flag("out", "A folder for a plot of the composition, and a list of all findings."), configurable=False
)
def check(arguments: Arguments) -> None:
    """Find every fault in a set of clips, and print its statistics."""
    from dreamtraj_jax.data.checking.run import FINDINGS, PICTURE, check_clips

    checked = check_clips(arguments.path("clips"))
    print(checked.text(), end="\n\n")
    if arguments.out:
        checked.save(out := arguments.path("out"))
        print(f"Wrote {PICTURE} and {FINDINGS} in {out}")
    else:
        print("With --out=FOLDER this is also plotted, and every warning is listed.")
    if checked.faults:
        raise InputError("\n  ".join([f"{checked.manifest} has {len(checked.faults)} faults:", *checked.faults]))
    print(f"No fault was found in {len(checked.facts)} clips.")


def _describer(arguments: Arguments) -> Describe:
    if arguments.endpoint:
        from dreamtraj_jax.data.annotation.endpoint import Endpoint

        return Endpoint(arguments.endpoint, arguments.model)
    require_extra("export")
    from feature_export.describing import Describer

    return Describer(arguments.model)


@command(
    CLIPS,
    text_flag("out", "A folder for an edited copy of the manifest; by default it is edited in place."),
    text_flag(
        "model", "A vision-language model to draft with: a Hugging Face id, a folder, or its name at --endpoint."
    ),
    text_flag("endpoint", "An OpenAI-compatible address, such as http://localhost:8000/v1. Frames are sent to it."),
    flag(flags.DEFINE_bool, "redraft", False, "Draft also for clips that have an instruction, unless reviewed."),
    flag(flags.DEFINE_bool, "review", True, "Serve the review page; --noreview ends after the drafts."),
    flag(flags.DEFINE_integer, "port", 0, "The page's port; 0 takes a free one.", lower_bound=0, upper_bound=65535),
    extras=["data"],
    configurable=False,
)
def annotate(arguments: Arguments) -> None:
    """Draft instructions with a vision-language model, and review clips in a browser."""
    from dreamtraj_jax.data.annotation.drafting import draft_all
    from dreamtraj_jax.data.annotation.review import editable_manifest
    from dreamtraj_jax.data.annotation.server import review_server

    if not arguments.model and (arguments.endpoint or arguments.redraft or not arguments.review):
        raise InputError("--endpoint, --redraft and --noreview go with --model")
    manifest = editable_manifest(arguments.local_path("clips"), arguments.local_path("out") if arguments.out else None)
    if arguments.model:
        due, failures = draft_all(
            manifest, functools.partial(_describer, arguments), arguments.model, arguments.redraft
        )
        print(f"{due - len(failures)} instructions were model-labelled, in {manifest}.")
        if not due:
            print("--redraft replaces those that no person has reviewed and that this model did not write.")
        if failures:
            error = failed_clips(failures, due, "Run the same command to try them again, or write them on the page.")
            if not arguments.review:
                raise error
            print(error)
    if arguments.review:
        server, address = review_server(manifest, arguments.port)
        print(f"Open {address} to review; each edit is saved in {manifest}. Ctrl-C stops it.", flush=True)
        with server, contextlib.suppress(KeyboardInterrupt):
            server.serve_forever()
