"""Differences in all but the tasks and constants: tensors, scratch and the container."""

from collections.abc import Iterator
from dataclasses import replace
from hashlib import sha256
from itertools import zip_longest

from anetools.base.arrays import Array
from anetools.base.tensors import Tensor, align, tensor_path
from anetools.formats.yaml.schema.container import container_values
from anetools.formats.yaml.schema.tensors import tensor_values
from anetools.formats.yaml.spelling import flow, texts
from anetools.isa.operation import Operation
from anetools.program.buffers import dram_views
from anetools.program.model import Program
from anetools.specs.hwx import PAGE
from anetools.tools.diff.alignment import Tensors
from anetools.tools.diff.difference import Difference, changed

_WHAT_RUNS = ("task_count", "entry", "first_task_size", "text_words")
_METADATA = ("procedure", "symbols", "relocations", "order", "omitted", "overrides")
_NOTE_COMMAND = "cmd: 0x31"


def frame_differences(old: Program, new: Program, before: Tensors, after: Tensors) -> Iterator[Difference]:
    """`before` and `after` are the two sides' tensors, under the names that they share."""
    is_alike = old.form == new.form and old.chip is new.chip
    if "raw" not in (old.form, new.form):
        yield from _tensors(*_held_by_both(old, new, before, after))
        unit = 1 if old.form == new.form else PAGE  # a .ane file counts pages
        yield from changed("", "binding", _scratch(old, unit), _scratch(new, unit))
    yield from changed("", "metadata", {"generation": old.generation}, {"generation": new.generation})
    if not old.chip.described and not new.chip.described:
        yield from _words(old, new)
    if is_alike or not (old.chip.described or new.chip.described):
        yield from map(_classified, changed("container.", "unknown", _container(old), _container(new)))
    elif old.chip is new.chip:
        yield from changed("container.overrides.program.", "functional", _task_count(old), _task_count(new))


def _scratch(program: Program, unit: int) -> dict[str, str]:
    return {"scratch": hex(align(program.scratch, unit))}


def _task_count(program: Program) -> dict[str, object]:
    return {"task_count": program.container.program_overrides.get("task_count")}


def _held_by_both(old: Program, new: Program, before: Tensors, after: Tensors) -> tuple[Tensors, Tensors]:
    """A .ane file's tensors take from their partners what it cannot state."""
    if old.form == new.form:
        return before, after
    if new.form == "ane":
        return before, _completed(new, after, before)
    return _completed(old, before, after), after


def _completed(program: Program, tensors: Tensors, partners: Tensors) -> Tensors:
    """Its header has no batch stride, which a batch of 1 never takes, and a type shows only in a task that uses it."""
    operations = [each for each in program.decoded if isinstance(each, Operation)]
    used = {view.space for operation in operations for view, _ in dram_views(operation)}
    by_path = {tensor_path(each): each for each in partners}
    completed = []
    for tensor in tensors:
        partner = by_path.get(tensor_path(tensor), tensor)
        batch, plane, row, _ = tensor.strides
        if tensor.bar not in used:
            tensor, batch = tensor._replace(dtype=partner.dtype, interleave=partner.interleave), partner.strides[0]
        if tensor.shape[0] == 1:
            batch = partner.strides[0]
        completed.append(tensor._replace(strides=(batch, plane, row, partner.strides[3])))
    return tuple(completed)


def _tensors(old: Tensors, new: Tensors) -> Iterator[Difference]:
    before = {tensor_path(each): each for each in old}
    after = {tensor_path(each): each for each in new}
    for path in sorted({**before, **after}, key=lambda path: not path.startswith("outputs")):
        if path not in after:
            yield Difference(path, "functional", str(list(before[path].shape)), None, "removed")
        elif path not in before:
            yield Difference(path, "functional", None, str(list(after[path].shape)), "added")
        else:
            a, b = before[path], after[path]
            of_the_buffer = (".bar", ".strides") if _taken_strides(a) == _taken_strides(b) else (".bar",)
            for each in changed(f"{path}.", "functional", _tensor(a), _tensor(b)):
                yield replace(each, kind="binding") if each.path.endswith(of_the_buffer) else each


def _taken_strides(tensor: Tensor) -> list[int]:
    """That of an axis of extent 1 places no element, though it may decide the size of the buffer."""
    return [stride for extent, stride in zip(tensor.shape, tensor.strides, strict=True) if extent > 1]


def _tensor(tensor: Tensor) -> dict[str, object]:
    return {"dtype": "float16", **texts(tensor_values(tensor))}


def _words(old: Program, new: Program) -> Iterator[Difference]:
    """An unknown generation's tasks are all filler."""
    a = b"".join(patch.data for patch in old.filler)
    b = b"".join(patch.data for patch in new.filler)
    if a == b:
        return
    for at in range(0, max(len(a), len(b)), 4):
        before, after = a[at : at + 4], b[at : at + 4]
        if before != after:
            yield Difference(f"tasks[0].words[{at // 4}]", "unknown", _word_text(before), _word_text(after))


def _word_text(word: bytes) -> str | None:
    return f"0x{word[::-1].hex()}" if word else None


def _container(program: Program) -> dict[str, object]:
    """By path, with a hash for any long run of bytes."""
    flat: dict[str, object] = {"procedure": program.container.procedure}
    for name, value in container_values(program).items():
        if name == "overrides":
            flat.update(_overrides(program))
        elif name == "relocations":
            flat.update((f"{name}.{section}", flow(pairs)) for section, pairs in value.items())
        elif isinstance(value, list) and name != "order":
            flat.update((f"{name}[{at}]", flow(item, name, _hashed)) for at, item in enumerate(value))
        else:
            flat[name] = flow(value, name, _hashed)
    return flat


def _hashed(_name: str, array: Array) -> str:
    return f"sha256 {sha256(array.tobytes()).hexdigest()}"


def _overrides(program: Program) -> Iterator[tuple[str, object]]:
    for structure, fields in program.container.overrides.items():
        for field, value in fields.items():
            yield f"overrides.{structure}.{field}", hex(value) if isinstance(value, int) else value


def _classified(difference: Difference) -> Difference:
    path = difference.path.removeprefix("container.")
    if path == "ident":
        return _ident_difference(difference)
    return replace(difference, kind=_container_kind(path, difference.old or difference.new or ""))


def _container_kind(path: str, value: str) -> str:
    if path.startswith("overrides.program.") and path.endswith(_WHAT_RUNS):
        return "functional"
    if path.startswith("overrides.program.bars_"):
        return "binding"
    if "unknown" in path:
        return "unknown"
    if path.startswith("commands"):
        return "metadata" if _NOTE_COMMAND in value else "unknown"
    return "metadata" if path.startswith(_METADATA) else "unknown"


def _ident_difference(difference: Difference) -> Difference:
    """An ident has dozens of lines, of which the second names the compiler."""
    old, new = _ident_lines(difference.old), _ident_lines(difference.new)
    before, after = next(((a, b) for a, b in zip_longest(old, new) if a != b), (None, None))
    note = f"the first line that differs, of {len(old)} and {len(new)}"
    return Difference(difference.path, "metadata", before, after, note)


def _ident_lines(quoted: str | None) -> list[str]:
    return quoted.strip('"').split("\\n") if quoted else ["", "anetools"]
