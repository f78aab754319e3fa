"""Recurrent layers, on the CPU. x is [step, batch, feature]."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from anetools.base.arrays import Array
from anetools.frontends.mil.call import Call, converts
from anetools.graph.activations import sigmoid
from anetools.graph.composites.movement import sliced
from anetools.graph.node import Node
from anetools.graph.ops.movement import reshaped
from anetools.graph.values import choice

Function = Callable[[Array], Array]


def _hard_sigmoid(x: Array) -> Array:
    return np.asarray(np.clip(0.2 * x + 0.5, 0, 1))


# A recurrent layer has no way to give an activation's parameters, so they keep their defaults.
_FUNCTIONS: dict[str, Function] = {
    **dict.fromkeys(("hard_sigmoid", "sigmoid_hard"), _hard_sigmoid),
    "scaled_tanh": np.tanh,
    "sigmoid": sigmoid,
    "tanh": np.tanh,
    "relu": partial(np.maximum, 0),
    "linear": np.asarray,
}


@dataclass(frozen=True, eq=False)
class _Direction:
    """One pass over the steps. Its state is h, and for an LSTM also c."""

    op: str
    is_backwards: bool
    is_second: bool  # of a bidirectional layer: only then is a backward pass put in the order of its input again
    of_input: Array
    of_state: Array
    bias: Array  # of the inputs
    state_bias: Array | None  # of a GRU that resets after its weights
    peephole: Array
    clip: float
    gate: Function
    candidate: Function
    activation: Function

    def __call__(self, x: Array, *state: Array) -> Array:
        """Each step's h, and after them the final state."""
        steps: dict[str, Callable[..., tuple[Array, ...]]] = {"rnn": self._rnn, "gru": self._gru, "lstm": self._lstm}
        order, outputs = -1 if self.is_backwards else 1, []
        for inputs in x[::order] @ self.of_input.T + self.bias:
            state = steps[self.op](inputs, *state)
            outputs.append(state[0])
        return np.stack([*outputs[:: order if self.is_second else 1], *state])

    def _rnn(self, inputs: Array, h: Array) -> tuple[Array]:
        return (self.activation(inputs + h @ self.of_state.T),)

    def _gru(self, inputs: Array, h: Array) -> tuple[Array]:
        reset_x, new_x, update_x = np.split(inputs, 3, -1)
        sums = h @ self.of_state.T + (0 if self.state_bias is None else self.state_bias)
        reset_h, new_h, update_h = np.split(sums, 3, -1)
        reset, update = self.gate(reset_x + reset_h), self.gate(update_x + update_h)
        recalled = (reset * h) @ np.split(self.of_state, 3)[1].T if self.state_bias is None else reset * new_h
        new = self.activation(new_x + recalled)
        return ((1 - update) * new + update * h,)

    def _lstm(self, inputs: Array, h: Array, c: Array) -> tuple[Array, Array]:
        write, keep, read, new = np.split(inputs + h @ self.of_state.T, 4, -1)
        to_write, to_keep, to_read = self.peephole.reshape(3, -1)
        c = self.gate(keep + to_keep * c) * c + self.gate(write + to_write * c) * self.candidate(new)
        c = c.clip(-self.clip, self.clip)
        return self.gate(read + to_read * c) * self.activation(c), c


def _direction(call: Call, suffix: str, is_backwards: bool) -> _Direction:
    def function(key: str, default: str) -> Function:
        return _FUNCTIONS[choice(key, call.word(key, default).lower(), list(_FUNCTIONS))]

    bias, input_bias = (call.array(key, 0.0).astype(np.float32) for key in (f"bias{suffix}", "input_bias"))
    resets_after = call.flag("reset_after")
    return _Direction(
        op=call.op,
        is_backwards=is_backwards,
        is_second=bool(suffix),
        of_input=call.array(f"weight_ih{suffix}"),
        of_state=call.array(f"weight_hh{suffix}"),
        bias=input_bias if resets_after else input_bias + bias,
        state_bias=bias if resets_after else None,
        peephole=call.array(f"peephole{suffix}", np.zeros(3, np.float32)),
        clip=call.number("clip", np.inf),
        gate=function("recurrent_activation", "sigmoid"),
        candidate=function("cell_activation", "tanh"),
        activation=function("activation", "tanh"),
    )


def _side_by_side(x: Array, *state: Array, directions: list[_Direction]) -> Array:
    """Each direction has its share of the last axis, in the state and in the result."""
    shares = zip(*(np.split(each, len(directions), -1) for each in state), strict=True)
    return np.concatenate([direction(x, *share) for direction, share in zip(directions, shares, strict=True)], -1)


@converts("rnn", "gru", "lstm")
def _recurrent(call: Call) -> list[Node]:
    way = choice("direction", call.word("direction", "forward"), ("forward", "reverse", "bidirectional"))
    directions = [_direction(call, "", way == "reverse")]
    if way == "bidirectional":
        directions.append(_direction(call, "_back", True))
    x, state = call.node(), [call.node("initial_h")]
    if call.op == "lstm":
        state.append(call.node("initial_c"))
    steps, shape = x.shape[0], state[0].shape
    layer = partial(_side_by_side, directions=directions)
    multiply_adds = steps * shape[0] * sum(each.of_input.size + each.of_state.size for each in directions)
    results = call.on_cpu(layer, x, *state, shape=(steps + len(state), *shape), multiply_adds=multiply_adds)
    final = [sliced(results, 0, range(at, at + 1)) for at in range(steps, steps + len(state))]
    output = sliced(results, 0, range(steps)) if call.flag("output_sequence") else final[0]
    return [output, *(reshaped(each, shape) for each in final)]
