"""Fuzz the YAML reader with atheris: any text is refused with an AneError, or assembles and round-trips.

python tests/fuzz/text.py CORPUS_FOLDER -max_total_time=600
"""

import os
import sys
from pathlib import Path
from random import Random

import atheris

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
with atheris.instrument_imports(include=["anetools.formats.yaml", "anetools.program"]):
    import anetools.formats.yaml.reader  # noqa: F401
    import anetools.frontends.ops_yaml  # noqa: F401  (imported late otherwise, and then without coverage)
    from support import yaml_cases

SEEDS = yaml_cases.seeds()


def mutate(data, max_size, seed):
    random = Random(seed)
    if random.random() < 0.2:
        return atheris.Mutate(data, max_size)
    return yaml_cases.mutated(data.decode(errors="replace"), random.choice(SEEDS), random).encode()[:max_size]


def main():
    corpus = Path(sys.argv[1]).resolve()
    corpus.mkdir(parents=True, exist_ok=True)
    for number, text in enumerate(SEEDS):
        (corpus / f"seed-{number}").write_text(text)
    os.chdir(yaml_cases.FIXTURES / "format-1")  # where the seeds' sidecars are
    options = [str(corpus), f"-artifact_prefix={corpus}-", "-max_len=16384", "-timeout=20", *sys.argv[2:]]
    atheris.Setup([sys.argv[0], *options], yaml_cases.round_trips, custom_mutator=mutate)
    atheris.Fuzz()


if __name__ == "__main__":
    main()
