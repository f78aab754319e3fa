"""Why convolutions suit the Neural Engine and decoding does not, chip by chip.

python examples/conv_vs_decode.py
python examples/conv_vs_decode.py --save .   # the M1's programs; then: ane plot decode-1024.hwx -o decode.svg
"""

from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

import anetools

CHIPS = ("m1", "m2", "m3", "m4", "m5")
CHANNELS, SIDE = 256, 56
WIDTH, HEADS = 768, 12  # GPT-2's
HEAD_WIDTH = WIDTH // HEADS
FORMATS: dict[int, dict[str, Any]] = {16: {}, 8: {"weight_format": "int8"}, 4: {"palette_bits": 4}}


def weights(*shape: int, bits: int = 16) -> dict[str, Any]:
    """A layer's keys. Only the format matters to the time, and that no weight is 0."""
    return {"weights": np.ones(shape, np.float16), "scale": 0.01, **FORMATS[bits]}


def convolution(chip: str = "m1", bits: int = 16, dtype: str = "float16") -> anetools.Program:
    """Each weight serves all 56 x 56 pixels."""
    b = anetools.Builder(chip)
    x, layer = b.input("x", (1, CHANNELS, SIDE, SIDE), dtype=dtype), weights(CHANNELS, CHANNELS, 3, 3, bits=bits)
    b.output("y", b.conv(x, **layer, padding=1, activation="relu", dtype=dtype))
    return b.build()


def decoding_step(chip: str = "m1", cached: int = 64, bits: int = 16) -> anetools.Program:
    """One block for one token, so each weight serves once. The caller appends `key` and `value` to the cache."""
    b, layer = anetools.Builder(chip), partial(weights, bits=bits)
    x = b.input("x", (1, WIDTH))
    past_keys = b.input("keys", (HEADS, HEAD_WIDTH, cached))
    past_values = b.input("values", (HEADS, cached, HEAD_WIDTH))

    projected = b.reshape(b.linear(b.layer_norm(x), **layer(3 * WIDTH, WIDTH)), (3 * HEADS, 1, HEAD_WIDTH))
    query, key, value = (b.slice(projected, 0, start, start + HEADS) for start in (0, HEADS, 2 * HEADS))
    keys, values = b.concat([past_keys, b.transpose(key)], -1), b.concat([past_values, value], -2)
    attention = b.softmax(b.mul(b.matmul(query, keys), HEAD_WIDTH**-0.5))
    x = b.add(x, b.linear(b.reshape(b.matmul(attention, values), (1, WIDTH)), **layer(WIDTH, WIDTH)))

    hidden = b.linear(b.layer_norm(x), **layer(4 * WIDTH, WIDTH), activation="gelu")
    b.output("y", b.add(x, b.linear(hidden, **layer(WIDTH, 4 * WIDTH))))
    b.output("key", key)
    b.output("value", value)
    return b.build()


PROGRAMS = {
    "conv": convolution,
    "conv-4bit": partial(convolution, bits=4),
    "conv-w8a8": partial(convolution, bits=8, dtype="int8"),
    "decode-64": decoding_step,
    "decode-64-8bit": partial(decoding_step, bits=8),
    "decode-64-4bit": partial(decoding_step, bits=4),
    "decode-1024": partial(decoding_step, cached=1024),
    "decode-1024-4bit": partial(decoding_step, cached=1024, bits=4),
}


@click.command(help=__doc__)
@click.option("--save", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Write the programs here.")
def main(save: Path | None) -> None:
    print(f"{'estimated us':<17}{'op/byte':>7}" + "".join(f"{chip.upper():>6}{'':12}" for chip in CHIPS).rstrip())
    costs = {}
    for name, build in PROGRAMS.items():
        programs = [build(chip) for chip in CHIPS]
        costs[name] = [anetools.cost(program) for program in programs]
        cells = "".join(f"{cost.seconds * 1e6:>6.0f} {cost.bound:<11}" for cost in costs[name])
        print(f"{name:<17}{costs[name][0].operations_per_byte:>7.1f}{cells}".rstrip())
        if save:
            anetools.save(programs[0], save / f"{name}.hwx")
    print()
    for name in ("conv", "decode-64"):
        print(f"{name} on the {CHIPS[-1].upper()}: {costs[name][-1].why}.")


if __name__ == "__main__":
    main()
