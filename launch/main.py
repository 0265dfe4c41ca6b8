"""Finds the subcommand, parses its flags and turns input errors into one line."""

from __future__ import annotations

import atexit
import gc
import io
import os
import sys
from collections.abc import Sequence

from absl import flags

from dreamtraj_jax.data.errors import InputError, Terminated

from . import cascade, commands, datasets, gestures, labels, predicting, probing, robot, submit, sweeps
from .jobs import TERMINATED

_COMMANDS = {
    "demo": commands.demo,
    "simulate": commands.simulate,
    "import": datasets.import_clips,
    "annotate": datasets.annotate,
    "augment": cascade.augment,
    "label-gestures": labels.label_gestures,
    "check": datasets.check,
    "export": commands.export,
    "crossval": commands.crossval,
    "train": commands.train,
    "evaluate": commands.evaluate,
    "probe": probing.probe,
    "ablate": sweeps.ablate,
    "predict": predicting.predict,
    "cascade": cascade.cascade,
    "view": predicting.view,
    "to-torch": predicting.to_torch,
    "plan": gestures.plan,
    "rollout": robot.rollout,
    "submit": submit.submit,
    "train-pocket": commands.train_pocket,
    "train-gestures": gestures.train_gestures,
    "train-policy": robot.train_policy,
}
_HELP = {"-h", "--help", "-help", "--helpshort", "--helpfull"}


def _usage() -> str:
    lines = [f"  {name:<16}{command.summary}" for name, command in _COMMANDS.items()]
    return "\n".join(
        ["usage: dreamtraj COMMAND [--flags]", "", *lines, "", "dreamtraj COMMAND --help lists its flags."]
    )


def _dispatch(argv: Sequence[str]) -> None:
    if argv and argv[0] in (*_HELP, "help"):
        print(_usage())
        return
    if not argv or argv[0] not in _COMMANDS:
        raise InputError(f"{f'unknown command {argv[0]!r}' if argv else 'no command given'}\n\n{_usage()}")
    command = _COMMANDS[argv[0]]
    if _HELP.intersection(argv):
        choices = f" {'|'.join(command.choices)}" * bool(command.choices)
        print(f"dreamtraj {argv[0]}{choices}: {command.summary}\n\n{command.flag_help()}")
        return
    command.run(argv[1:])


def main(argv: Sequence[str] | None = None) -> int:
    """Runs a command line and returns its exit status."""
    flags.FLAGS.mark_as_parsed()  # Libraries read absl's global flags; ours are kept apart, for each command.
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal may lack some of the characters in users' text.
        sys.stdout.reconfigure(errors="backslashreplace")
    cache = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    for name, value in {
        "TRANSFORMERS_VERBOSITY": "error",
        "DIFFUSERS_VERBOSITY": "error",
        "XLA_PYTHON_CLIENT_PREALLOCATE": "false",  # `demo` and `predict` share the GPU with PyTorch.
        # A second run reuses every compiled program.
        "JAX_COMPILATION_CACHE_DIR": os.path.join(cache, "dreamtraj", "jax"),
        "JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS": "0",
    }.items():
        os.environ.setdefault(name, value)
    try:
        _dispatch(sys.argv[1:] if argv is None else argv)
    except (InputError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 1
    except Terminated as stop:
        print(stop, file=sys.stderr)
        return TERMINATED
    except KeyboardInterrupt:
        print("interrupted; the same command carries on", file=sys.stderr)
        return 130
    return 0


def program() -> int:
    """`main`, in a process of its own."""
    # PyTorch and JAX import very many lasting objects. Searching them all for cycles, as they come and again at exit,
    # would take a third of a short command's time. Young objects are searched as often as ever.
    gc.set_threshold(*gc.get_threshold()[:2], 100)
    atexit.register(gc.freeze)
    return main()
