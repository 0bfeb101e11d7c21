"""The `key=value` settings of a MrBayes command. Errors carry no location."""

import math
from collections.abc import Collection
from typing import NamedTuple

from phydeme.errors import InputError
from phydeme.formats.nexus.tokens import expand_abbreviation, split_tokens, unquote
from phydeme.formats.text.decoding import format_excerpt


class SettingValue(NamedTuple):
    """`unconstrained:exp(10)` has the `names` ['unconstrained', 'exp'] and the `arguments` '10'."""

    names: list[str]
    arguments: str = ""

    def __str__(self) -> str:
        suffix = f"({self.arguments.replace(' ', '')})" if self.arguments else ""
        return ":".join(self.names) + suffix

    def parse_choice(self, choices: Collection[str], name_index: int = 0) -> str:
        choice = (
            expand_abbreviation(self.names[name_index], choices) if name_index < len(self.names) else None
        )
        if choice is None:
            raise InputError(f"{format_excerpt(str(self))} is not one of {', '.join(choices)}.")
        return choice

    def parse_boolean(self) -> bool:
        return self.parse_choice(("yes", "no")) == "yes"

    def parse_numbers(self, *valid_counts: int) -> tuple[float, ...]:
        """Parse `arguments` or, if it is empty, `names` as finite, non-negative numbers."""
        try:
            values = tuple(map(float, (self.arguments or ":".join(self.names)).replace(",", " ").split()))
        except ValueError:
            values = ()
        if len(values) not in valid_counts or not all(0 <= value < math.inf for value in values):
            expected_counts = " or ".join(map(str, valid_counts))
            raise InputError(
                f"{format_excerpt(str(self))} must specify {expected_counts} non-negative numbers."
            )
        return values

    def parse_positive_numbers(self, *valid_counts: int) -> tuple[float, ...]:
        if 0 in (values := self.parse_numbers(*valid_counts)):
            raise InputError(f"{format_excerpt(str(self))} must specify positive numbers.")
        return values


def parse_settings(text: str) -> list[tuple[str, SettingValue]]:
    """Return the `key=value` pairs of a command. Arguments of a key, as in `tau(1,2)`, are dropped."""
    token_stack = split_tokens("|".join(operand.strip() for operand in text.split("|")))[::-1]
    pairs = []
    while token_stack:
        key = token_stack.pop().lower()
        _pop_arguments(token_stack)
        names: list[str] = []
        while len(token_stack) > 1 and token_stack[-1] == (":" if names else "="):
            token_stack.pop()
            names.append("" if token_stack[-1] == "(" else unquote(token_stack.pop()))
        pairs.append((key, SettingValue(names, _pop_arguments(token_stack))))
    return pairs


def _pop_arguments(token_stack: list[str]) -> str:
    """Pop any consecutive parenthesized groups, and return their text without the outermost brackets."""
    tokens = []
    depth = 0
    while token_stack and (token_stack[-1] == "(" or depth):
        token = token_stack.pop()
        tokens.append(token)
        if token == "(":
            depth += 1
        elif token == ")":
            depth -= 1
    if depth:
        raise InputError("a bracket opens here and never closes. Add its ')'.")
    return " ".join(tokens[1:-1])


def create_unsupported_error(feature: str, setting: str) -> InputError:
    return InputError(
        f"'{setting}' requires {feature}, which phydeme does not support. Remove it, or use MrBayes."
    )
