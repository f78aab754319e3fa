"""Write the parts of the manual that are made from the code's own tables. `make docs` runs this."""

import json
import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import groupby
from pathlib import Path
from textwrap import wrap

from anetools.compiler.defects import DEFECTS
from anetools.compiler.residency import M6, RULES
from anetools.frontends.ops_yaml import ALIASES
from anetools.graph.ops import registry
from anetools.graph.ops.attributes import Attribute, attributes_of
from anetools.graph.ops.filters import FilterOp
from anetools.specs import ignored
from anetools.specs.fields import HEADER, Register
from anetools.specs.generations import KNOWN, Generation, by_name
from anetools.specs.rates import RATE_NAMES, Rate
from anetools.tools.register_lookup import describe
from anetools.verify import grades
from anetools.verify import rules as checks

_GENERATED = "Generated from `specs/` by `make docs`."
_COLUMNS = ("bits", "kind", "role", "evidence", "default", "values", "description")


def _chips(names: str) -> str:
    """Three or more generations in a row are written as a range."""
    order, listed = [*KNOWN, M6], names.split()
    runs = [list(run) for is_listed, run in groupby(order, listed.__contains__) if is_listed]
    return " ".join(f"{run[0]}–{run[-1]}" if len(run) > 2 else " ".join(run) for run in runs)


def _plan_rules() -> Iterator[str]:
    yield from ("## Rules", *_table_head("Rule", "Subject", "Refused on", "Inferred for", "Unknown on", "Source"))
    yield from (_row(f"`{x.name}`", x.subject, *map(_chips, (x.seen, x.inferred, x.unknown)), x.sources) for x in RULES)
    yield from ("", "## Known defects", *_table_head("Name", "Seen on", "What happens", "Source"))
    yield from (_row(f"`{x.name}`", _chips(x.seen), x.description, x.source) for x in DEFECTS)


def _check_rules(rules: Mapping[str, checks.CheckRule]) -> Iterator[str]:
    for severity in checks.Severity:
        if rows := [_row(f"`{name}`", rule.meaning) for name, rule in rules.items() if rule.severity == severity]:
            yield from (*_table_head(severity.capitalize(), "Meaning"), *rows)


def _grades() -> Iterator[str]:
    """The rules that share the commonest grades get a table that need not repeat them."""

    def chips(rule: str, grade: grades.Grade) -> str:
        return ", ".join(name.upper() for name in KNOWN if grades.grade_of(by_name(name), rule) is grade)

    found = {name: (chips(name, grades.EXACT), chips(name, grades.APPROXIMATE)) for name in grades.RULES}
    usual, inferred = found["mac"], ("", "")

    def plain(title: str, wanted: tuple[str, str]) -> Iterator[str]:
        yield from ("", f"### {title}", *_table_head("Rule", "What"))
        yield from (_row(f"`{name}`", grades.RULES[name].what) for name in found if found[name] == wanted)

    yield from plain(f"Exact on {usual[0]}; approximate on {usual[1]}", usual)
    yield from ("", "### With less evidence", *_table_head("Rule", "What", "Exact on", "Approximate on"))
    for name, cells in found.items():
        if cells not in (usual, inferred):
            yield _row(f"`{name}`", grades.RULES[name].what, *cells)
    yield from plain("Inferred on every generation", inferred)


def _rates() -> Iterator[str]:
    units = {"fp16": (1e12, "TOP/s"), "int8": (1e12, "TOP/s"), "call": (1e-6, "µs")}
    columns = {name: units.get(name, (1e9, "GB/s")) for name in RATE_NAMES}

    def cell(rate: Rate, unit: float) -> str:
        number = f"{rate.value / unit:.3g}"
        return f"({number})" if rate.borrowed_from else number

    yield from _table_head("Chip", *(f"`{name}`, {symbol}" for name, (_, symbol) in columns.items()))
    for chip, traits in KNOWN.items():
        yield _row(chip.upper(), *(cell(getattr(traits.rates, name), unit) for name, (unit, _) in columns.items()))


def _attribute(name: str, key: Attribute) -> str:
    if key.is_required:
        return f"**`{name}`**"
    default = key.default[0] if isinstance(key.default, tuple) and len(key.default) == 1 else key.default
    return f"`{name}`" if default is None else f"`{name}={json.dumps(default)}`".replace('"', "")


def _ops() -> Iterator[str]:
    shared = {name: key for name, key in attributes_of(FilterOp).items() if not key.is_required}
    by_signature = defaultdict(list)
    for keyword, op in sorted(registry().items()):
        is_filter = issubclass(op, FilterOp)
        own = [_attribute(name, key) for name, key in attributes_of(op).items() if not (is_filter and name in shared)]
        own += ["[filter attributes](#filter-attributes)"] * is_filter
        by_signature[", ".join(op.operands), ", ".join(own)].append(f"`{keyword}`")
    yield from _table_head("Op", "Operands", "Attributes")
    yield from (_row(", ".join(keywords), *signature) for signature, keywords in by_signature.items())
    aliases = ", ".join(f"`{alias}` (`{name}`)" for alias, name in ALIASES.items())
    yield from ("", *wrap(f"YAML also accepts these aliases: {aliases}.", 120))


TABLES: dict[str, Callable[[], Iterable[str]]] = {
    "plan-rules": _plan_rules,
    "validity-rules": partial(_check_rules, checks.VALIDITY),
    "driver-rules": partial(_check_rules, checks.DRIVER_FILES),
    "placement-rules": partial(_check_rules, checks.PLACEMENT),
    "lint-rules": partial(_check_rules, checks.LINTS),
    "grades": _grades,
    "ops": _ops,
    "rates": _rates,
}
"""A page gets one between the lines `<!--generated:NAME-->` and `<!--end-->`."""


def filled(page: str) -> str:
    """The text of a page, with each of its generated parts made again."""

    def part(found: re.Match[str]) -> str:
        text = "\n".join(TABLES[found[1]]()).strip()
        return f"<!--generated:{found[1]}-->\n\n{text}\n\n<!--end-->"

    return re.sub(r"<!-- ?generated:([\w-]+) ?-->.*?<!-- ?end ?-->", part, page, flags=re.S)


def register_pages() -> dict[str, str]:
    """The generated pages of the register manual in Markdown, by file name."""
    pages = {f"{name}.md": _generation_page(by_name(name)) for name in KNOWN} | {"ignored.md": _ignored_page()}
    return {name: "".join(f"{line}\n" for line in lines) for name, lines in pages.items()}


def _row(*cells: object) -> str:
    return f"| {' | '.join(map(str, cells))} |"


def _table_head(*titles: str) -> tuple[str, ...]:
    return "", _row(*titles), "|---" * len(titles) + "|"


def _generation_page(chip: Generation) -> Iterator[str]:
    yield from (f"# {chip.name.upper()} registers ({chip.traits.chips})", "")
    yield f"{_GENERATED} [README.md](README.md) explains the columns."
    for block in chip.blocks.values():
        yield from ("", f"## {block.name}")
        yield from _table_head("Address", "Register", "Field", *map(str.capitalize, _COLUMNS))
        for register in block.registers.values():
            yield from _register_rows(chip, register)


def _register_rows(chip: Generation, register: Register) -> Iterator[str]:
    address, name = f"{register.address % HEADER:#x}", register.name
    if per_core := re.fullmatch(r"(coeff_\w+)_(\d+)", name):
        if per_core[2] != "0":
            return
        address, name = f"{address} + 4k", f"{per_core[1]}_k"
    head = address, f"`{name}`"
    for field in describe(chip, register)["fields"]:
        yield _row(*head, f"`{field['name']}`", *(field[column] for column in _COLUMNS))
        head = "", ""  # only a register's first row names it


def _ignored_page() -> Iterator[str]:
    yield from ("# What the emulator ignores", "", _GENERATED, "")
    yield "A task ignores the parts of the chip that it does not use: the idle engine, a port without a tensor or a DMA"
    yield "that is off, the stride of an axis of extent 1, a staging area, and a core without channels. In the parts"
    yield "that it uses, every bit is obeyed, refused, derived from the order of the tasks, or listed here."
    yield "A field that changes no value may still hang a device: see [check.md](../check.md)."
    yield from _table_head("Basis", "Meaning")
    yield from (_row(basis, meaning) for basis, meaning in ignored.MEANINGS.items())
    yield from ("", "## In every task", *_table_head("Fields", "Basis", "Evidence"))
    yield from (_row(_patterns(each), each.basis, each.evidence) for each in ignored.ALWAYS_SKIPPED)
    yield from ("", "## In some tasks", *_table_head("Fields", "Skipped", "Basis", "Evidence"))
    yield from (_row(_patterns(each), each.when, each.basis, each.evidence) for each in ignored.SOMETIMES_SKIPPED)


def _patterns(entry: ignored.Ignored) -> str:
    return ", ".join(f"`{pattern}`" for pattern in entry.fields.split())


if __name__ == "__main__":
    folder = Path(__file__).parent
    for name, text in register_pages().items():
        (folder / "registers" / name).write_text(text)
    for page in folder.glob("*.md"):
        page.write_text(filled(page.read_text()))
