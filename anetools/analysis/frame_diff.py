"""Differences in all but the tasks and constants: tensors, scratch and the container."""

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256

from anetools.analysis.difference import Difference, changed
from anetools.program import Program, Tensor, align
from anetools.specs.hwx import PAGE
from anetools.text.container import container_fields
from anetools.text.tensors import tensor_fields


def frame_differences(
    old: Program, new: Program, before: tuple[Tensor, ...], after: tuple[Tensor, ...]
) -> Iterator[Difference]:
    """`before` and `after` are the two sides' tensors, under the names that they share."""
    is_alike = old.form == new.form and old.chip is new.chip
    if "raw" not in (old.form, new.form):
        yield from _tensors(before, after)
        a, b = (hex(each.scratch if old.form == new.form else align(each.scratch, PAGE)) for each in (old, new))
        yield from changed("", "binding", {"scratch": a}, {"scratch": b})
    yield from changed("", "metadata", {"generation": old.generation}, {"generation": new.generation})
    if not (old.chip.described and new.chip.described):
        yield from _words(old, new)
    if is_alike or not old.chip.described:
        for each in changed("container.", "unknown", _container(old), _container(new)):
            yield from _container_difference(each)
    elif old.chip is new.chip:
        counts = ({"task_count": each.container.overrides.get("program", {}).get("task_count")} for each in (old, new))
        yield from changed("container.overrides.program.", "functional", *counts)


def _tensors(old: tuple[Tensor, ...], new: tuple[Tensor, ...]) -> Iterator[Difference]:
    before, after = ({f"{'outputs' if t.is_output else 'inputs'}.{t.name}": t for t in side} for side in (old, new))
    for path in sorted({**before, **after}, key=lambda path: not path.startswith("outputs")):
        if path not in before or path not in after:
            a, b = (str(list(side[path].shape)) if path in side else None for side in (before, after))
            yield Difference(path, "functional", a, b, "removed" if a else "added")
            continue
        fields = ({"dtype": "float16", **tensor_fields(side[path])} for side in (before, after))
        for each in changed(f"{path}.", "functional", *fields):
            yield replace(each, kind="binding") if each.path.endswith(".bar") else each


def _words(old: Program, new: Program) -> Iterator[Difference]:
    a, b = (b"".join(patch.data for patch in each.filler) for each in (old, new))
    for at in range(0, max(len(a), len(b)), 4) if a != b else ():
        if a[at : at + 4] != b[at : at + 4]:
            before, after = (f"0x{data[at : at + 4][::-1].hex()}" if at < len(data) else None for data in (a, b))
            yield Difference(f"tasks[0].words[{at // 4}]", "unknown", before, after)


def _container(program: Program) -> dict[str, object]:
    """By path, with a hash for any long run of bytes."""
    flat: dict[str, object] = {"procedure": program.container.procedure}
    for name, value in container_fields(
        program, lambda _, array: f"sha256 {sha256(array.tobytes()).hexdigest()}"
    ).items():
        if name == "overrides":
            stated = program.container.overrides.items()
            flat |= {
                f"{name}.{key}.{field}": hex(v) if isinstance(v, int) else v
                for key, fields in stated
                for field, v in fields.items()
            }
        elif isinstance(value, str):
            flat[name] = value
        else:
            flat |= (
                {f"{name}.{k}": v for k, v in value.items()}
                if isinstance(value, dict)
                else {f"{name}[{at}]": v for at, v in enumerate(value)}
            )
    return flat


def _container_difference(difference: Difference) -> Iterator[Difference]:
    path = difference.path.removeprefix("container.")
    if path == "ident":  # dozens of lines, of which the second names the compiler
        a, b = ((text or '"\\nanetools"').strip('"').split("\\n") for text in (difference.old, difference.new))
        at = next((at for at, (x, y) in enumerate(zip(a, b, strict=False)) if x != y), min(len(a), len(b)))
        before, after = (lines[at] if at < len(lines) else None for lines in (a, b))
        yield Difference(
            difference.path, "metadata", before, after, f"the first line that differs, of {len(a)} and {len(b)}"
        )
    elif path.startswith("overrides.program.") and path.endswith(
        ("task_count", "entry", "first_task_size", "text_words")
    ):
        yield replace(difference, kind="functional")
    elif path.startswith("overrides.program.bars_"):
        yield replace(difference, kind="binding")
    elif (
        path.startswith(("procedure", "symbols", "relocations", "order", "omitted", "commands", "overrides"))
        and "unknown" not in path
    ):
        is_foreign = path.startswith("commands") and "cmd: 0x31" not in (
            difference.old or difference.new or ""
        )  # a note
        yield replace(difference, kind="unknown" if is_foreign else "metadata")
    else:
        yield difference
