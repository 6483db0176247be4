"""The error that users see."""

from collections.abc import Iterable
from difflib import get_close_matches

FAILED_CHECK = 1
UNUSABLE_INPUT = 2


class InputError(ValueError):
    """Unusable input. The message names the cause and the remedy; the command exits with status 2."""


def did_you_mean(word: str, choices: Iterable[str]) -> str:
    """A sentence to append to an error, with a leading space, or nothing when no choice is near."""
    near = get_close_matches(word.lower(), list(choices), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""
