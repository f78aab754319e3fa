"""How sure we are of each rule that a task can use."""

from collections.abc import Iterable
from enum import IntEnum

from anetools.specs.generations import Generation
from anetools.specs.grades import RULES
from anetools.verify.used_rules import rules_of

__all__ = ["APPROXIMATE", "EXACT", "GUESSED", "INFERRED", "RULES", "Grade", "grade_of", "rules_of", "weakest"]


class Grade(IntEnum):
    EXACT = 0  # every rule matches published device results
    APPROXIMATE = 1  # the function is known, but its rounding is unmeasured
    INFERRED = 2  # the function itself is a reading of the evidence
    GUESSED = 3  # bits without a rule were taken to be idle, at the user's request

    def __str__(self) -> str:
        return self.name.lower()


EXACT, APPROXIMATE, INFERRED, GUESSED = Grade


def grade_of(chip: Generation, rule: str) -> Grade:
    if chip.name in RULES[rule].measured:
        return EXACT
    return APPROXIMATE if chip.name in RULES[rule].shown else INFERRED


def weakest(chip: Generation, rules: Iterable[str]) -> Grade:
    return max((grade_of(chip, rule) for rule in rules), default=EXACT)
