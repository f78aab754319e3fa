"""docs/placement.md lists the fields in which our tasks differ from Apple's. The list is complete, and has no spare."""

import re
from fnmatch import fnmatchcase

import pytest

import anetools
from anetools.compiler.placement.allocation import orders
from anetools.compiler.placement.tiles import choose_tiling
from anetools.isa.encode.task import encode
from anetools.verify.tiles import placed_tasks
from support.apple_programs import apple_programs
from support.common import ROOT, needs_shared
from support.differing_fields import differing_fields

PAGE = (ROOT / "docs/placement.md").read_text()


def listed(heading):
    """The patterns in the first column of the table under a heading."""
    table = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    return [pattern for row in re.findall(r"^\| (`.*?) \|", table, re.M) for pattern in re.findall("`(.+?)`", row)]


def unlisted(fields, patterns):
    return sorted(field for field in fields if not any(fnmatchcase(field, pattern) for pattern in patterns))


def differences(tiling_of):
    """Of every task of Apple's, from what we encode for its Operation."""
    fields = set()
    for program in apple_programs().values():
        count = len(program.descriptors)
        for task, order in zip(
            placed_tasks(program), orders([None] * count, program.decoded, [0] * count), strict=True
        ):
            ours = encode(program.chip, task.operation, tiling_of(task), order)
            fields |= differing_fields(program.chip, task.operation, task.registers.task, ours)
    return fields


def assert_exactly(fields, patterns):
    assert not unlisted(fields, patterns)
    assert not [pattern for pattern in patterns if not any(fnmatchcase(field, pattern) for field in fields)]


def test_the_page_says_that_nothing_of_ours_has_run_on_a_device():
    assert "None of our programs has run on a device" in PAGE


@needs_shared
def test_the_listed_fields_are_those_that_differ():
    with_apples_tiles = differences(lambda task: task.tiling)
    assert_exactly(with_apples_tiles, listed("Order, hints and unknowns"))
    with_our_tiles = differences(lambda task: choose_tiling(task.registers.chip, task.operation, 0))
    assert_exactly(with_our_tiles - with_apples_tiles, listed("Tiles and staging"))


@needs_shared
@pytest.mark.parametrize("name", ["h13_add_c64", "h13_gpt2_add_32_768"])
def test_a_compiled_model_differs_only_in_listed_fields_and_addresses(shared, name):
    apples, ours = apple_programs()[f"{name}.hwx"], anetools.load(shared / f"corpus/{name}.mil").program
    fields = differing_fields(ours.chip, ours.decoded[0], apples.descriptors[0], ours.descriptors[0])
    assert not unlisted(fields, listed("Order, hints and unknowns") + listed("Tiles and staging"))
