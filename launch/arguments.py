"""A subcommand's absl flags, and the config that they select."""

from __future__ import annotations

import dataclasses
import importlib.util
from collections.abc import Callable, Collection, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from absl import flags

from dreamtraj_jax.data.errors import InputError

if TYPE_CHECKING:
    from ml_collections import ConfigDict

_OVERRIDE = "--config."
_EXTRAS = {
    "export": ("torch", "diffusers", "transformers", "accelerate", "ftfy", "peft", "torchmetrics"),
    "perceptual": ("torchvision", "torch_fidelity", "cdfvd"),
    "sim": ("mujoco", "av"),
    "data": ("av", "cv2", "flask", "trimesh"),
    "view": ("viser",),
}

Flag = Callable[[flags.FlagValues], object]


def flag(define: Callable[..., object], name: str, default: object, text: str, **options: object) -> Flag:
    """Puts off an absl definition until there is a command to attach it to."""
    return lambda values: define(name, default, help=text, flag_values=values, **options)


def text_flag(name: str, text: str, default: str | None = None) -> Flag:
    return flag(flags.DEFINE_string, name, default, text)


def required(name: str, text: str) -> Flag:
    def define(values: flags.FlagValues) -> None:
        flags.DEFINE_string(name, None, f"{text} Required.", flag_values=values)
        flags.register_validator(name, lambda value: bool(value and value.strip()), "it is required", values)

    return define


OUT = required("out", "The folder to write.")
CLIPS = required("clips", "A folder that holds clips.jsonl, or a JSON Lines or CSV manifest.")
FOLDS = flag(flags.DEFINE_string, "folds", None, "A run's folds.json, or a CSV of id or group and fold, to split by.")


def require_extra(extra: str) -> None:
    if absent := [name for name in _EXTRAS[extra] if importlib.util.find_spec(name) is None]:
        raise InputError(f'{absent[0]} is not installed; in a checkout, run: pip install ".[{extra}]"')


def config_flag(default: str) -> Flag:
    text = f"pocket, RECIPE[:BACKBONE] or a file; by default {default}. --config.a.b=value changes one key."
    return flag(flags.DEFINE_string, "config", None, text)


class Arguments:
    """Parsed flags as attributes."""

    def __init__(
        self, values: flags.FlagValues, argv: Sequence[str], wraps: Collection[str] = (), choices: Collection[str] = ()
    ) -> None:
        """From the first word that is in `wraps`, the line is another command's, and is kept whole as `inner`.

        If there are `choices`, one of them must be given as a bare word, which is the `choice`.
        """
        self._values = values
        end = next((place for place, word in enumerate(argv) if word in wraps), len(argv))
        argv, self.inner = argv[:end], list(argv[end:])
        self.overrides: dict[str, str] = {}
        rest, words = ["dreamtraj"], iter(argv)
        for word in words:
            if word.startswith(_OVERRIDE):
                key, equals, value = word.removeprefix(_OVERRIDE).partition("=")
                if not equals and (value := next(words, "--")).startswith("--"):
                    raise InputError(f"{word} needs a value: {word}=VALUE")
                self.overrides[key] = value
            else:
                rest.append(word)
        try:
            stray = values(rest)[1:]
        except flags.Error as error:
            raise InputError(str(error).replace("=None", "")) from None
        self.choice = stray.pop(0).lower() if choices and stray else ""
        if choices and self.choice not in choices:
            found = f"{self.choice!r} is unknown: " if self.choice else ""
            raise InputError(f"{found}after the command, name one of {', '.join(choices)}")
        if stray:
            raise InputError(f"unexpected argument {stray[0]!r}; flags are written --name=value, with text in quotes")

    def __getattr__(self, name: str) -> Any:
        return self._values[name].value

    def given(self) -> list[str]:
        """The flags that the command line sets."""
        return [name for name in self._values if self._values[name].present]

    def path(self, name: str) -> Path:
        from dreamtraj_jax.data.files import as_path

        return as_path(getattr(self, name))

    def local_path(self, name: str) -> Path:
        from dreamtraj_jax.data.files import is_remote

        if is_remote(getattr(self, name)):
            raise InputError(f"--{name} must be on a disk for this command, not in a bucket")
        return self.path(name)

    def named_config(self, default: str = "pocket") -> ConfigDict:
        """The config that --config names."""
        from dreamtraj_configs import get_config

        return get_config(self.config or default, self.overrides)


@dataclasses.dataclass(frozen=True)
class Command:
    function: Callable[[Arguments], None]
    definitions: Sequence[Flag]
    extras: Sequence[str]
    configurable: bool
    wraps: Collection[str]
    choosing: Collection[str] | Callable[[], Collection[str]]

    @property
    def choices(self) -> Collection[str]:
        return self.choosing() if callable(self.choosing) else self.choosing

    @property
    def summary(self) -> str:
        return self.function.__doc__ or ""

    def new_flags(self) -> flags.FlagValues:
        values = flags.FlagValues()
        for define in self.definitions:
            define(values)
        return values

    def flag_help(self) -> str:
        values = self.new_flags()
        texts = {
            name: values[name].help + (f" Default: {values[name].default}." if values[name].default is not None else "")
            for name in values
        }
        return "\n".join(flags.text_wrap(f"--{name}: {text}", 100, " " * 6, "  ") for name, text in texts.items())

    def parse(self, argv: Sequence[str]) -> Arguments:
        return Arguments(self.new_flags(), argv, self.wraps, self.choices)

    def run(self, argv: Sequence[str]) -> None:
        arguments = self.parse(argv)
        if arguments.overrides and not self.configurable:
            raise InputError(
                f"{_OVERRIDE}{next(iter(arguments.overrides))} has no effect here: this command has no config"
            )
        for extra in self.extras:
            require_extra(extra)
        self.function(arguments)


def command(
    *definitions: Flag,
    extras: Sequence[str] = (),
    configurable: bool = True,
    wraps: Collection[str] = (),
    choices: Collection[str] | Callable[[], Collection[str]] = (),
) -> Callable[[Callable[[Arguments], None]], Command]:
    """Makes a function a subcommand with these flags. Its docstring is the help."""
    return lambda function: Command(function, definitions, extras, configurable, wraps, choices)
