"""Programs to and from files, in any form."""

import json
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import ExitStack, contextmanager, suppress
from hashlib import sha256
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, cast

import numpy as np

from anetools import formats as containers
from anetools.base.arrays import Array
from anetools.base.errors import AneError, warn, warning_handler
from anetools.base.files import ArchiveWriter, Outputs, archive_comment, is_replaceable, read_bounded
from anetools.base.files.reading import TEXT_ENCODINGS, StrPath, as_path, is_binary, open_input, refuse_wrapper
from anetools.base.process import rare_collections
from anetools.base.tensors import Bytes
from anetools.formats.convert import in_form
from anetools.formats.driver import has_ports, port_table
from anetools.formats.driver_binding import guess_faults
from anetools.graph.images import as_pixels
from anetools.isa.targets import target
from anetools.program import model as data_model
from anetools.program.container import MAKER
from anetools.runtime.executable import Executable, Inputs, Program
from anetools.runtime.model_files import ShapeOptions, is_ml_model, is_model, load_model

if TYPE_CHECKING:
    from anetools.runtime.model import Model

SUFFIXES = {"hwx": ".hwx", "ane": ".ane", "raw": ".bin"}
_WIDE_TEXT = re.compile(rb"(\0\0\xfe\xff)?(\0{0,3}[\t-~]){16}")
_MANIFEST, _PART_NAME = "model.json", re.compile(r"part\d+\.(hwx|ane|bin)")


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
    with open_input(Path(path)) as stream:
        return read_bounded(stream)


def is_yaml(path: Path) -> bool:
    with path.open("rb") as stream:
        return not is_binary(stream.read(256))


def parse(
    data: bytes, path: Path, allowed: Sequence[Path] = (), may_be_digest: bool = False, generation: str | None = None
) -> Program:
    """A binary or YAML as read from `path`, compiled for or moved to `generation`. Other files lie beside it."""
    program = _parsed(data, path, allowed, may_be_digest, generation)
    if generation is not None and target(generation) is not program.chip:
        from anetools.compiler.retarget import retarget

        program = retarget(program, target(generation))
    return Program.of(program)


def _parsed(
    data: bytes, path: Path, allowed: Sequence[Path], may_be_digest: bool, generation: str | None
) -> data_model.Program:
    if is_binary(data):
        try:
            return containers.read(data, lambda: _read_port_table(path))
        except AneError:
            if not _WIDE_TEXT.match(data):
                raise
            raise AneError(f"found text in UTF-16 or UTF-32, expected {TEXT_ENCODINGS}") from None
    # Only YAML needs these, and they take a tenth of a short command's time.
    from anetools.formats.yaml import parser
    from anetools.formats.yaml.reader import read_program
    from anetools.formats.yaml.schema.arrays import ArrayReader

    def compiled(fields: Any) -> data_model.Program:
        from anetools.frontends.ops_yaml import compile_ops

        return compile_ops(fields, arrays, document.item_lines, generation)

    with rare_collections():
        document, arrays = parser.parse(data), ArrayReader(path.parent, allowed)
        program = read_program(document, arrays, compiled)
    if not may_be_digest:
        program.require_arrays()
    if program.container.patches and not program.digest:
        # A patch may land on anything, so only the bytes say what the program is.
        return containers.read(containers.write(program).tobytes(), lambda: port_table(program))
    return program


def port_table_of(path: Path) -> Path:
    return path.parent / f"{path.stem}.ports.json"


def _read_port_table(path: Path) -> bytes:
    beside = (port_table_of(path), path.parent / "ports.json") if path.is_file() else ()
    return next((read_file(each) for each in beside if each.is_file()), b"")


def load(
    source: object,
    *,
    allow_dirs: StrPath | Iterable[StrPath] | None = (),
    generation: str | None = None,
    shapes: ShapeOptions | None = None,
    function: str | None = None,
    partition: str | None = None,
) -> Any:
    """A Program from an .hwx, a .ane, a raw task stream or YAML, told from the content; or a Model, by its suffix.

    `source` is a path, a program's bytes, or an MLModel of coremltools. YAML may name arrays inside its own folder
    (for bytes, the current one) and inside `allow_dirs`. A model or ops are compiled for `generation`, and a program is
    moved to it. `shapes` fixes the extents that a model leaves open, `function` chooses one of its functions, and
    `partition` is "coreml" (the default for Core ML) or "engine".
    """
    allowed = _folders(allow_dirs)
    if is_ml_model(source):
        return load_model(source, generation, shapes, function, partition)
    if isinstance(source, bytes | bytearray | memoryview):
        return parse(bytes(source), Path(), allowed, generation=generation)  # a copy of what the caller could change
    path = as_path(source, "source", "a path or bytes")
    with naming(source):
        if is_model(path):
            return load_model(path, generation, shapes, function, partition)
        refuse_model_options(function, partition)
        return parse(read_file(path), path, allowed, generation=generation)


def refuse_model_options(function: str | None, partition: str | None) -> None:
    if function is not None:
        raise AneError(f"function: found {function!r}, expected none, since only a model has functions")
    if partition not in (None, "engine"):
        raise AneError(f"partition: found {partition!r}, expected engine, since a program has no CPU steps")


def executable_of(given: object, argument: str = "program", may_be_digest: bool = False) -> Executable:
    """A program, a model, or the path of either. `argument` is the name that the caller knows it by."""
    if isinstance(given, Executable):
        return given
    if isinstance(given, data_model.Program):
        return Program.of(given)
    if is_ml_model(given):
        return load_model(given)
    if not isinstance(given, str | PathLike):
        raise AneError(f"{argument}: found {type(given).__name__}, expected a Program, a Model or a path")
    path = as_path(given, argument)
    with naming(path):
        return load_model(path) if is_model(path) else parse(read_file(path), path, may_be_digest=may_be_digest)


def executable_for(given: object, inputs: Inputs) -> Executable:
    """The path of a model is compiled for the shapes of these arrays."""
    is_file = is_ml_model(given) or (isinstance(given, str | PathLike) and is_model(Path(given)))
    if is_file and isinstance(inputs, Mapping):
        given = load(given, shapes={name: np.shape(as_pixels(array)) for name, array in inputs.items()})
    return executable_of(given)


def _folders(given: object) -> list[Path]:
    if given is None:
        return []
    several = given if isinstance(given, Iterable) and not isinstance(given, str | bytes) else [given]
    return [as_path(each, "allow_dirs") for each in several]


def save(program: Executable, path: StrPath, *, format: str | None = None) -> None:
    """Write a program in its own form, or as `format`: hwx, ane, raw or yaml. A .yaml name implies yaml.

    YAML's large arrays go to an .npz beside it. Nothing is replaced until all is written.
    Of a model, what runs on the engine is written: one program, or a folder of several.
    """
    path = as_path(path, "path", "a file's name")
    if isinstance(program, str | PathLike):
        raise AneError(f"program: found {type(program).__name__}, expected a Program or a Model, as `load` gives")
    whole = executable_of(program)
    note_other_functions(whole)
    if len(whole.segments) > 1:
        return save_folder(cast("Model", whole), path, format or "hwx")
    if format == "yaml" or (format is None and path.suffix.lower() in (".yaml", ".yml")):
        with Outputs() as outputs:
            write_yaml(outputs, whole.program, path)
    else:
        converted = in_form(whole.program, format or whole.form)
        note_misleading_name(path, converted.form)
        with Outputs() as outputs:
            write_binary(outputs, converted, containers.write(converted).chunks(), path)


def save_folder(model: "Model", folder: Path, form: str, is_implied: bool = False) -> None:
    """Each program of a model, and model.json, which says how the CPU joins them. Our earlier programs there go.

    In a folder whose name `is_implied`, no file but our own is replaced.
    """
    from anetools.runtime.manifest import manifest

    described, earlier = manifest(model), _recorded_hashes(folder / _MANIFEST)
    names = [f"part{number}{SUFFIXES[form]}" for number in range(len(model.programs))]
    if is_implied and earlier is None and (folder / _MANIFEST).exists():
        raise foreign_file(folder / _MANIFEST)
    with Outputs() as outputs:
        outputs.make_folder(folder)
        for name, program, entry in zip(names, model.programs, described["programs"], strict=True):
            converted = in_form(program, form)
            chunks = containers.write(converted).chunks()
            if is_implied and not may_replace(folder / name, chunks, earlier):
                raise foreign_file(folder / name)
            entry |= {"file": name, "sha256": _hash(chunks)}
            write_binary(outputs, converted, chunks, folder / name)
        outputs.open(folder / _MANIFEST).write(json.dumps(described, indent=2).encode() + b"\n")
        for path in folder.iterdir():
            if _PART_NAME.fullmatch(path.name) and path.name not in names and may_replace(path, None, earlier):
                outputs.remove(path)
                if port_table_of(path).is_file():
                    outputs.remove(port_table_of(path))


def _recorded_hashes(manifest: Path) -> set[str] | None:
    """Those of the programs that we wrote beside it; None if it is not ours."""
    with suppress(OSError, ValueError, LookupError, TypeError, RecursionError):
        described = json.loads(manifest.read_bytes())
        if "generation" in described and all(_PART_NAME.fullmatch(each["file"]) for each in described["programs"]):
            return {each.get("sha256") for each in described["programs"]}
    return None


def _hash(chunks: Iterable[Bytes]) -> str:
    result = sha256()
    for chunk in chunks:
        result.update(chunk)
    return result.hexdigest()


def note_other_functions(written: Executable) -> None:
    if others := written.other_functions:
        warn(f"this is only the function {written.function}, without {', '.join(others)}; --function chooses one")


def note_misleading_name(path: Path, form: str) -> None:
    """A suffix never changes the form, since that may renumber BARs."""
    named = {".hwx": "hwx", ".ane": "ane", ".anec": "ane"}.get(path.suffix.lower(), form)
    if named != form:
        warn(f"{path} is written in {form} form; ask for the format {named} to convert it")


def write_binary(
    outputs: Outputs, program: data_model.Program, chunks: Iterable[Bytes], path: Path, is_implied: bool = False
) -> None:
    """With the port table of an H14 .ane file. Beside a name that `is_implied`, another table is not replaced."""
    with outputs.writing(path) as stream:
        stream.writelines(chunks)
    if not has_ports(program):
        return
    if not is_replaceable(path):
        for fault in guess_faults(program):
            warn(f"a stream has no port table beside it: {fault.describe()}")
        return
    table, beside = port_table(program, path.stem), port_table_of(path)
    if beside.is_file() and beside.stat().st_size == len(table) and beside.read_bytes() == table:
        return
    if is_implied and beside.exists():
        raise foreign_file(beside)
    if beside.is_file() and b'"ports"' not in beside.read_bytes():
        raise AneError(f"{beside}: found no port table, so it is not replaced; choose another name with -o")
    with outputs.writing(beside) as stream:
        stream.write(table)


def save_chunks(chunks: Iterable[Bytes], path: Path) -> None:
    with Outputs() as outputs:
        outputs.open(path).writelines(chunks)


def sidecar_of(path: Path) -> Path:
    """Any suffix but .yaml stays in the name, so that model.v1 and model.v2 do not share a sidecar."""
    return path.parent / f"{path.name.removesuffix('.yaml')}.npz"


def write_yaml(
    outputs: Outputs,
    program: data_model.Program,
    path: Path,
    everything: bool = False,
    digest: bool = False,
    chosen: range | None = None,
) -> None:
    """The YAML takes its name before its sidecar does: after a kill between the two, its checksum shows it."""
    from anetools.formats.yaml.schema.arrays import SIDECAR_MARK, sidecar_comment
    from anetools.formats.yaml.writer import sidecar_line, yaml_lines

    stream, sidecar = outputs.open(path), sidecar_of(path)
    with ExitStack() as stack:
        writers: list[ArchiveWriter] = []

        def store(name: str, array: Array) -> str:
            if not writers:
                if sidecar.exists() and not archive_comment(sidecar).startswith(SIDECAR_MARK):
                    raise AneError(f"{sidecar}: not our sidecar, so it is not replaced; choose another name with -o")
                writers.append(stack.enter_context(ArchiveWriter(outputs.open(sidecar))))
            writers[0].add(name, array)
            return f"{sidecar.name}:{name}"

        lines: Iterable[str] = yaml_lines(program, store if is_replaceable(path) else None, everything, digest, chosen)
        if is_replaceable(path):
            lines = list(lines)
            for writer in writers:
                writer.archive.comment = sidecar_comment(writer.checksum())
                lines.insert(1, sidecar_line(sidecar.name, writer.checksum()))
        stream.writelines(f"{line}\n".encode() for line in lines)


def foreign_file(path: Path) -> AneError:
    return AneError(f"{path}: found a different file that anetools cannot tell it made; to replace it, name it with -o")


def may_replace(path: Path, chunks: Sequence[Bytes] | None, our_hashes: set[str] | None = None) -> bool:
    """Whether a name that the user did not give may take these bytes: an Apple-compiled file cannot be made again."""
    if not path.is_file():
        return not path.exists()
    try:
        with naming(path), path.open("rb") as stream:
            old = read_bounded(stream)
        if _hash([old]) in (our_hashes or ()) or (chunks and _hash([old]) == _hash(chunks)):
            return True
        program = containers.read(old)
    except AneError:
        return False
    return program.form == "hwx" and (program.container.ident is None or MAKER in program.container.ident)
