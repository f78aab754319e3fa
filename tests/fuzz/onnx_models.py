"""Fuzz the ONNX front end: a file is refused with an AneError, or compiles and has a reference.

    python tests/fuzz/onnx_models.py FOLDER -max_total_time=600

FOLDER keeps the corpus, and the first input for each kind of fault. Fuzzing goes on after a fault.
"""

import random
import sys
import traceback
import warnings
from pathlib import Path

import atheris

sys.path[0] = str(Path(__file__).parents[1])

with atheris.instrument_imports(include=["anetools.frontends"], enable_loader_override=False):
    import anetools.frontends.fusions
    import anetools.frontends.onnx.reader
    from support import onnx_mutation

folder = Path(sys.argv[1])


def try_input(data):
    try:
        onnx_mutation.runs(data, folder)
    except Exception as error:
        frame = traceback.extract_tb(error.__traceback__)[-1]
        fault = folder / f"fault-{type(error).__name__}-{Path(frame.filename).stem}-{frame.lineno}.onnx"
        if not fault.exists():
            fault.write_bytes(data)
            print(f"{fault}: {error}", file=sys.stderr)


def mutate(data, max_size, seed):
    rng = random.Random(seed)
    return atheris.Mutate(data, max_size) if rng.random() < 0.1 else onnx_mutation.mutated(data, rng)[:max_size]


if __name__ == "__main__":
    warnings.simplefilter("ignore", anetools.AneWarning)
    corpus = folder / "corpus"
    corpus.mkdir(parents=True, exist_ok=True)
    for number, data in enumerate(onnx_mutation.seeds()):
        (corpus / f"seed-{number}").write_bytes(data)
    options = [f"-artifact_prefix={folder}/", "-timeout=30", "-max_len=8192", "-print_final_stats=1"]
    atheris.Setup([sys.argv[0], str(corpus), *options, *sys.argv[2:]], try_input, custom_mutator=mutate)
    atheris.Fuzz()
