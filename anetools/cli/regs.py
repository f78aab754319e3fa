from typing import Any

import click

from anetools.cli.common import json_option, say, say_json, say_table
from anetools.formats.yaml.schema.nodes import ValueNode
from anetools.isa import targets
from anetools.tools.register_lookup import describe, find_registers, other_reading


@click.command("regs")
@click.argument("register", metavar="[NAME|ADDRESS|OFFSET]", required=False)
@click.argument("value", required=False)
@click.option(
    "-g",
    "--generation",
    metavar="CHIP",
    default=targets.DEFAULT,
    show_default=True,
)
@json_option
def command(register: str | None, value: str | None, generation: str, as_json: bool) -> None:
    """Explain a register and decode a value of it. Without a name, list them all.

    A name may be ours or the community's. A number that is no register's address is an offset in an H13
    descriptor of 157 words; with a leading + it always is.

    \b
    Examples:
      ane regs mac_cfg 0x12000c
      ane regs SrcRowStride
      ane regs 0x244
      ane regs 0x4904 --generation h16
    """
    chip = targets.target(generation)
    word = None if value is None else ValueNode(value, ("VALUE",)).integer(0, 0xFFFFFFFF)
    found = list(chip.registers.values()) if register is None else find_registers(chip, register)
    described = [describe(chip, each, word) for each in found]
    if as_json:
        say_json({"generation": chip.name, "registers": described})
    elif register is None:
        say_table(("address", "register", "fields"), map(_index_row, described))
    else:
        for at, each in enumerate(described):
            if at:
                say()
            _say_register(each, chip.name)
        if other := other_reading(chip, register):
            say()
            say(f"As an offset in a descriptor, {register} is {other.path}: see `ane regs +{register}`.")


def _index_row(register: dict[str, Any]) -> tuple[str, str, str]:
    return hex(register["address"]), register["path"], " ".join(field["name"] for field in register["fields"])


def _say_register(register: dict[str, Any], generation: str) -> None:
    title = f"{register['path']} at {register['address']:#x} on {generation}"
    columns = ["bits", "name", "kind", "role", "evidence", "default", "description"]
    if "value" in register:
        title += f" = {register['value']:#010x}"
        columns.insert(2, "value")
    if register["offset"] is not None:
        title += f" (+{register['offset']:#x} in a descriptor)"
    say(title, bold=True)
    rows = []
    for field in register["fields"]:
        rows.append([field[name] for name in columns])
        if field["values"]:  # on a line of their own, under the description
            rows.append([""] * (len(columns) - 1) + [f"({field['values']})"])
    say_table(columns, rows, right=(0,))
    if register.get("unknown_bits"):
        say(f"unknown bits: {register['unknown_bits']:#x}", "red")
    skipped: dict[tuple[str, str], list[str]] = {}
    for field in register["fields"]:
        if ignored := field["ignored"]:
            skipped.setdefault((ignored["when"], ignored["why"]), []).append(field["name"])
    for (when, why), names in skipped.items():
        say(f"ignored {when}: {', '.join(names)}. {why}")
