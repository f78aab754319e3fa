"""A convolution layer is bound by compute; a step of transformer decoding is bound by weight traffic.

python examples/conv_vs_decode.py
python examples/conv_vs_decode.py --save .   # then: ane plot decode-1024.hwx -o decode.svg
"""

from pathlib import Path

import click
import numpy as np
from numpy.typing import NDArray

import anetools

CHANNELS, SIDE = 256, 56
WIDTH, HEADS = 768, 12  # GPT-2's
HEAD_WIDTH = WIDTH // HEADS
CACHED_TOKENS = (64, 256, 1024)


def weights(*shape: int) -> NDArray[np.float16]:
    return np.random.default_rng(shape).normal(0, 0.02, shape).astype(np.float16)


def convolution() -> anetools.Program:
    """Each weight serves all 56 x 56 pixels."""
    b = anetools.Builder()
    x = b.input("x", (1, CHANNELS, SIDE, SIDE))
    b.output("y", b.conv(x, weights(CHANNELS, CHANNELS, 3, 3), padding=1, activation="relu"))
    return b.build()


def decoding_step(cached: int) -> anetools.Program:
    """One block for one token, so each weight serves once. The caller appends `key` and `value` to the cache."""
    b = anetools.Builder()
    x = b.input("x", (1, WIDTH))
    past_keys = b.input("keys", (HEADS, HEAD_WIDTH, cached))
    past_values = b.input("values", (HEADS, cached, HEAD_WIDTH))

    projected = b.reshape(b.linear(b.layer_norm(x), weights(3 * WIDTH, WIDTH)), (3 * HEADS, 1, HEAD_WIDTH))
    query, key, value = (b.slice(projected, 0, start, start + HEADS) for start in (0, HEADS, 2 * HEADS))
    keys, values = b.concat([past_keys, b.transpose(key)], -1), b.concat([past_values, value], -2)
    attention = b.softmax(b.mul(b.matmul(query, keys), HEAD_WIDTH**-0.5))
    x = b.add(x, b.linear(b.reshape(b.matmul(attention, values), (1, WIDTH)), weights(WIDTH, WIDTH)))

    hidden = b.linear(b.layer_norm(x), weights(4 * WIDTH, WIDTH), activation="gelu")
    b.output("y", b.add(x, b.linear(hidden, weights(WIDTH, 4 * WIDTH))))
    b.output("key", key)
    b.output("value", value)
    return b.build()


@click.command(help=__doc__)
@click.option("--save", type=click.Path(exists=True, file_okay=False, path_type=Path), help="Write the programs here.")
def main(save: Path | None) -> None:
    programs = {"conv": convolution()} | {f"decode-{cached}": decoding_step(cached) for cached in CACHED_TOKENS}
    terms = ("compute", "weights", "activations", "overhead")
    print(f"{'':<38}{'estimated microseconds':>52}")
    print(f"{'program':<14}{'multiply-adds':>14}{'op/byte':>10}{''.join(f'{term:>13}' for term in terms)}  bound")
    for name, program in programs.items():
        cost = anetools.cost(program)
        times = "".join(f"{cost.times[term] * 1e6:>13.1f}" for term in terms)
        print(f"{name:<14}{cost.multiply_adds:>14,}{cost.operations_per_byte:>10.1f}{times}  {cost.bound}")
        if save:
            anetools.save(program, save / f"{name}.hwx")


if __name__ == "__main__":
    main()
