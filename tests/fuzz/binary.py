"""Fuzz the container, driver file, tasks and coefficients: a file is refused, or comes back exactly through YAML.

    python tests/fuzz/binary.py FOLDER -max_total_time=600

FOLDER keeps the corpus, and the first input for each kind of fault. Fuzzing goes on after a fault.
"""

import random
import sys
import traceback
import warnings
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["anetools"], enable_loader_override=False):
    import anetools.formats.yaml.reader  # noqa: F401
    import anetools.runtime.storage
    from support import binary_cases

folder = Path(sys.argv[1])


def try_input(data):
    try:
        binary_cases.survives(data)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fault = folder / f"fault-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}"
        if not fault.exists():
            fault.write_bytes(data)
            print(f"{fault}: {error}", file=sys.stderr)


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    return atheris.Mutate(data, max_size) if rng.random() < 0.1 else binary_cases.mutated(data, rng)[:max_size]


if __name__ == "__main__":
    warnings.simplefilter("ignore", anetools.AneWarning)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for name, data in binary_cases.own_files().items():
        (corpus / name).write_bytes(data)
    options = [f"-artifact_prefix={folder}/", "-timeout=20", "-max_len=200000", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *options, *sys.argv[2:]], try_input, custom_mutator=mutate)
    atheris.Fuzz()
