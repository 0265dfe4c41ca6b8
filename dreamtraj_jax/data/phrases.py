"""Which words of an English instruction name the object that moves, and the action."""

from __future__ import annotations

import contextlib
import itertools
import re

from dreamtraj_jax.data.errors import InputError

UNKNOWN = "(none)"
_OPENINGS = r"please|now|then|robot|go(?: and)?|(?:can|could|would|will) you|i (?:want|need) you to|try to"
_OPENINGS += r"|(?!(?:apply|reapply|fly|supply|multiply)\b)\w+ly"
_POLITE = rf"^(?:(?:{_OPENINGS})\b[\s,]*)*"
_DETERMINERS = {"the", "a", "an", "this", "that", "these", "those", "my", "your", "some"}
_PARTICLES = {"up", "down", "out", "over", "off", "on", "away", "back", "around", "open", "aside", "in"}
_PREPOSITIONS = set(
    "to in into inside on onto from with at by for using toward towards behind beside under underneath beneath above"
    " below near next between against across along through atop and then so until that which it them here there".split()
)
# These end the phrase in "move the cup left", but not in "the left cup".
_ADVERBS = _PARTICLES | set(
    "left right forward forwards backward backwards upward upwards downward downwards clockwise anticlockwise"
    " counterclockwise upright upside sideways closer nearer further farther higher lower shut closed slowly gently"
    " carefully quickly slightly please halfway".split()
)


def _words(instruction: str) -> list[str]:
    return re.findall(r"[\w'-]+|[.,;:!?]", re.sub(_POLITE, "", instruction.lower().strip()))[:100]


def verb_phrase(instruction: str) -> str:
    """The first verb with its particle: "pick up", of "Please pick up the cup"."""
    words = _words(instruction)
    return " ".join(words[:2] if words[1:2] and words[1] in _PARTICLES else words[:1])


def _ends_phrase(words: list[str], index: int) -> bool:
    word, after = words[index], [*words[index + 1 :], "."][0]
    if word in _ADVERBS - _PREPOSITIONS and after[0].isalpha():
        return after in {"of", *_DETERMINERS, *_PREPOSITIONS} or _ends_phrase(words, index + 1)
    return word in _ADVERBS | _PREPOSITIONS | _DETERMINERS or not word[0].isalnum() or word.isdigit()


def object_phrase(instruction: str) -> str:
    """The noun phrase after the first verb: "blue block", of "Put the blue block in the green bowl"."""
    rest = list(itertools.dropwhile({*_PARTICLES, "me", "us", "for"}.__contains__, _words(instruction)[1:]))
    if rest[:1] == ["and"]:  # "Pick up and pour the kettle."
        rest = list(itertools.dropwhile(_PARTICLES.__contains__, rest[2:]))
    rest = rest[1:] if rest[:1] and rest[0] in _DETERMINERS else rest
    phrase: list[str] = []
    for index, word in enumerate(rest):
        if phrase[-1:] == ["of"] and word in _DETERMINERS:  # "The lid of the pot."
            continue
        if _ends_phrase(rest, index):
            break
        phrase.append(word)
    if phrase in ([], ["one"], ["thing"], ["object"]):
        raise InputError(f"the instruction {instruction!r} names no object")
    return " ".join(phrase)


def object_and_verb(instruction: str, given_object: str, given_verb: str) -> tuple[str, str]:
    """A clip's own, or else its instruction's, in lower case. For counting clips and breaking scores down."""
    with contextlib.suppress(InputError):
        given_object = given_object or object_phrase(instruction)
    return given_object.lower() or UNKNOWN, given_verb.lower() or verb_phrase(instruction) or UNKNOWN


def deictic(instruction: str) -> str:
    """This&That's prompt that leaves all but the verb to a gesture."""
    return f"{instruction.split()[0]} this to there"
