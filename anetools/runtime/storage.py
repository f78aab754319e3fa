"""Programs to and from files, in any form."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager
from itertools import accumulate
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from anetools import formats as containers
from anetools.base.arrays import Array
from anetools.base.collector import without_collector
from anetools.base.errors import AneError, warn, warning_handler
from anetools.base.files import ArchiveWriter, Outputs, is_foreign_archive, is_replaceable, read_bounded
from anetools.base.files.encoding import decode, encoding_of
from anetools.base.files.names import StrPath, as_path
from anetools.base.files.wrappers import refuse_wrapper
from anetools.base.tensors import Bytes
from anetools.formats.convert import in_form
from anetools.isa.targets import target
from anetools.program import model as data_model
from anetools.program.ident import MAKER
from anetools.runtime.executable import Executable, Inputs, Program
from anetools.runtime.model_files import ShapeOptions, is_model, load_model

if TYPE_CHECKING:
    from anetools.runtime.model import Model

SUFFIXES = {"hwx": ".hwx", "ane": ".ane", "raw": ".bin"}
_SIDECAR_MARK = b"anetools sidecar"


@contextmanager
def naming(source: object) -> Iterator[None]:
    """Put a file's name before any error or warning."""
    outer = warning_handler.get()
    token = warning_handler.set(lambda problem: outer(f"{source}: {problem}"))
    try:
        yield
    except AneError as error:
        error.args = (f"{source}: {error}",)
        raise
    except BrokenPipeError:
        raise
    except OSError as error:
        raise AneError(f"{source}: {error.strerror or error}") from None
    finally:
        warning_handler.reset(token)


def read_file(path: StrPath) -> bytes:
    refuse_wrapper(Path(path))
    with Path(path).open("rb") as stream:
        return read_bounded(stream)


def parse(
    data: bytes, folder: Path, allowed: Sequence[Path] = (), may_be_digest: bool = False, generation: str | None = None
) -> Program:
    """A binary or YAML. Array paths count from `folder`, and ops are compiled for `generation`."""
    program = Program.of(_parsed(data, folder, allowed, may_be_digest, generation))
    if generation is not None and (wanted := target(generation).name) != program.generation:
        warn(f"the program stays {program.generation}, since only a model or ops can be compiled for {wanted}")
    return program


def _parsed(
    data: bytes, folder: Path, allowed: Sequence[Path], may_be_digest: bool, generation: str | None
) -> data_model.Program:
    if encoding_of(data) is None:
        return containers.read(data)
    # Only YAML needs these, and they take a tenth of a short command's time.
    from anetools.formats.yaml import parser
    from anetools.formats.yaml.reader import read_program
    from anetools.formats.yaml.schema.arrays import ArrayReader

    def compiled(fields: Any) -> data_model.Program:
        from anetools.frontends.ops_yaml import compile_ops

        return compile_ops(fields, arrays, document.item_lines, generation)

    with without_collector():
        document, arrays = parser.parse(decode(data)), ArrayReader(folder, allowed)
        program = read_program(document, arrays, compiled)
    if not may_be_digest:
        program.require_arrays()
    if program.container.patches and not program.digest:
        # A patch may land on anything, so only the bytes say what the program is.
        return containers.read(containers.write(program).tobytes())
    return program


def load(
    source: StrPath | bytes | bytearray | memoryview,
    *,
    allow_dirs: StrPath | Iterable[StrPath] | None = (),
    generation: str | None = None,
    shapes: ShapeOptions | None = None,
) -> Any:
    """A Program from an .hwx, a .ane, a raw task stream or YAML, told from the content; or a Model, by its suffix.

    `source` is a path, or a program's bytes. YAML may name arrays inside its own folder (for bytes, the
    current one) and inside `allow_dirs`. A model or ops are compiled for `generation`, and `shapes` fixes
    the extents that a model leaves open.
    """
    allowed = _folders(allow_dirs)
    if isinstance(source, bytes | bytearray | memoryview):
        return parse(bytes(source), Path(), allowed, generation=generation)  # a copy of what the caller could change
    path = as_path(source, "source", "a path or bytes")
    with naming(source):
        if is_model(path):
            return load_model(path, generation, shapes)
        return parse(read_file(source), path.parent, allowed, generation=generation)


def executable_of(given: object, argument: str = "program", may_be_digest: bool = False) -> Executable:
    """A program, a model, or the path of either. `argument` is the name that the caller knows it by."""
    if isinstance(given, Executable):
        return given
    if isinstance(given, data_model.Program):
        return Program.of(given)
    if not isinstance(given, str | PathLike):
        raise AneError(f"{argument}: found a {type(given).__name__}, expected a Program, a Model or a path")
    path = as_path(given, argument)
    with naming(path):
        return load_model(path) if is_model(path) else parse(read_file(path), path.parent, may_be_digest=may_be_digest)


def executable_for(given: object, inputs: Inputs) -> Executable:
    """The path of a model is compiled for the shapes of these arrays."""
    if isinstance(given, str | PathLike) and is_model(Path(given)) and isinstance(inputs, Mapping):
        given = load(given, shapes={name: np.shape(array) for name, array in inputs.items()})
    return executable_of(given)


def _folders(given: object) -> list[Path]:
    if given is None:
        return []
    several = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    return [as_path(each, "allow_dirs") for each in several]


def save(program: Executable, path: StrPath, *, format: str | None = None) -> None:
    """Write a program in its own form, or as `format`: hwx, ane, raw or yaml. A .yaml name implies yaml.

    YAML's large arrays go to an .npz beside it. Nothing is replaced until all is written.
    A model is written as its engine's share: one program, or a folder of several.
    """
    path = as_path(path, "path", "a file's name")
    whole = executable_of(program)
    if len(whole.segments) > 1:
        return save_folder(cast("Model", whole), path, format or "hwx")
    if format == "yaml" or (format is None and path.suffix.lower() in (".yaml", ".yml")):
        save_yaml(whole.program, path)
    else:
        converted = in_form(whole.program, format or whole.form)
        note_misleading_name(path, converted.form)
        save_chunks(containers.write(converted).chunks(), path)


def save_folder(model: "Model", folder: Path, form: str) -> None:
    """Each program of a model, and model.json, which says how the host joins them."""
    import json

    from anetools.runtime.manifest import manifest

    described = manifest(model)
    programs = [in_form(program, form) for program in model.programs]
    with naming(folder):
        folder.mkdir(exist_ok=True)
    with Outputs() as outputs:
        for number, (program, entry) in enumerate(zip(programs, described["programs"], strict=True)):
            entry["file"] = f"part{number}{SUFFIXES[form]}"
            with outputs.writing(folder / entry["file"]) as stream:
                stream.writelines(containers.write(program).chunks())
        outputs.open(folder / "model.json").write(json.dumps(described, indent=2).encode() + b"\n")


def note_misleading_name(path: Path, form: str) -> None:
    """A suffix never changes the form, since that may renumber BARs."""
    named = {".hwx": "hwx", ".ane": "ane", ".anec": "ane"}.get(path.suffix.lower(), form)
    if named != form:
        warn(f"{path} is written in {form} form; ask for the format {named} to convert it")


def save_chunks(chunks: Iterable[Bytes], path: Path) -> None:
    with Outputs() as outputs:
        outputs.open(path).writelines(chunks)


def save_yaml(
    program: data_model.Program, path: Path, everything: bool = False, digest: bool = False, chosen: range | None = None
) -> None:
    from anetools.formats.yaml.writer import yaml_lines

    # Any other suffix stays in the name, so that model.v1 and model.v2 do not share a sidecar.
    sidecar_path = path.parent / f"{path.name.removesuffix('.yaml')}.npz"
    with Outputs() as outputs, ExitStack() as stack:
        archives: list[ArchiveWriter] = []

        def store(name: str, array: Array) -> str:
            if not archives:
                if is_foreign_archive(sidecar_path, _SIDECAR_MARK):
                    raise AneError(
                        f"{sidecar_path}: not our sidecar, so it is not replaced; choose another name with -o"
                    )
                archives.append(stack.enter_context(ArchiveWriter(outputs.open(sidecar_path), _SIDECAR_MARK)))
            archives[0].add(name, array)
            return f"{sidecar_path.name}:{name}"

        lines = yaml_lines(program, store if is_replaceable(path) else None, everything, digest, chosen)
        outputs.open(path).writelines(f"{line}\n".encode() for line in lines)


def may_replace(path: Path, chunks: Sequence[Bytes]) -> bool:
    """Whether a name that the user did not give may take these bytes: an Apple-compiled file cannot be made again."""
    if not path.exists():
        return True
    if not path.is_file():
        return False
    with naming(path):
        old = read_file(path)
    starts = [0, *accumulate(map(len, chunks))]
    if starts[-1] == len(old) and all(map(old.startswith, chunks, starts)):
        return True
    try:
        program = containers.read(old)
    except AneError:
        return False
    return program.form == "hwx" and (program.container.ident is None or MAKER in program.container.ident)
