"""Seeded programs that move boxes about in states of any layout, and a cache as torch.onnx spells it."""

import numpy as np
import onnx
import onnxruntime
import pytest

import anetools
from support.mil import mil_text
from support.random_graphs import GENERATIONS

pytestmark = pytest.mark.filterwarnings("ignore")


def _type(shape):
    return f"tensor<fp16, {list(shape)}>"


def _integers(values):
    return f"tensor<int32, [{len(values)}]>({[int(each) for each in values]})"


class Moves:
    """MIL text, and for each of its variables a function that computes it in NumPy from those before."""

    def __init__(self, shape, axis, extents):
        self.shape, self.axis, self.extents = shape, axis, extents
        self.lines, self.formulas = [], {}

    def define(self, kind, call, formula=None):
        name = f"v{len(self.lines)}"
        self.lines.append(f"{kind} {name} = {call}")
        self.formulas[name] = formula or (lambda values: None)
        return name

    def box(self, starts, moves):
        """Its bounds in MIL, and as an index."""
        starts, kind = np.array(starts), f"tensor<int32, [{len(starts)}]>"
        unit = np.eye(len(starts), dtype=int)[self.axis] * moves
        bounds = []
        for each in (starts, starts + self.extents):
            parts = [_integers([at]) for at in each]
            if moves:
                parts[self.axis] = self.define("tensor<int32, [1]>", f"add(x = at, y = {parts[self.axis]})")
            call = f"concat(values = ({', '.join(parts)}), axis = int32(0), interleave = bool(false))"
            bounds.append(self.define(kind, call))

        def index(values):
            return tuple(slice(at, at + n) for at, n in zip(starts + unit * values["at"], self.extents, strict=True))

        return "begin = {}, end = {}".format(*bounds), index

    def cut(self, x, box):
        bounds, index = box
        return self.define(_type(self.extents), f"slice_by_index(x = {x}, {bounds})", lambda v: v[x][index(v)])

    def update(self, x, new, box):
        bounds, index = box

        def formula(values):
            result = values[x].copy()
            result[index(values)] = values[new]
            return result

        return self.define(_type(self.shape), f"slice_update(x = {x}, update = {new}, {bounds})", formula)

    def larger(self, shape, a, b):
        return self.define(_type(shape), f"maximum(x = {a}, y = {b})", lambda v: np.maximum(v[a], v[b]))

    def agree(self, path, states, outputs, generation, positions):
        """`states` has the variable that each is left with."""
        inputs = [f"{_type(self.extents)} x", "tensor<int32, [1]> at"]
        inputs += [f"state<{_type(self.shape)}> {name}" for name in states]
        reads = [f"{_type(self.shape)} {name}_old = read_state(input = {name})" for name in states]
        writes = [f"write_state(data = {new}, input = {name})" for name, new in states.items()]
        path.write_text(mil_text(", ".join(inputs), *reads, *self.lines, *writes, outputs=", ".join(outputs)))
        model, rng = anetools.load(path, generation=generation), np.random.default_rng(0)
        state, expected = model.make_state(), {name: rng.integers(-99, 99, self.shape) for name in states}
        for name, array in expected.items():
            state.write_state(name, array)
        runs = []
        for at in positions:
            values = {"x": rng.integers(-99, 99, self.extents), "at": np.array([at])}
            runs.append((model.predict(values, state), values))
            values |= {f"{name}_old": array for name, array in expected.items()}
            for name, formula in self.formulas.items():
                values[name] = formula(values)
            expected = {name: values[new] for name, new in states.items()}
            assert all(np.array_equal(state.read_state(name), expected[name]) for name in states)
        for found, values in runs:  # no later run has changed them
            assert all(np.array_equal(found[name], values[name]) for name in outputs)
        assert not [each for each in anetools.check(model) if each.severity == "error"]
        return model, state


def _random_moves(tmp_path, seed):
    rng = np.random.default_rng(seed)

    def pick(options):
        return options[rng.integers(len(options))]

    shape = [pick([1, 2, 3]) for _ in range(pick([0, 1, 2, 3]))] + [pick([8, 24, 32, 40, 64])]
    shape.insert(axis := pick(range(len(shape) + 1)), 12)
    extents = [pick([1, 2, 5]) if at == axis else pick([n, n, 1 if n < 8 else n // 2]) for at, n in enumerate(shape)]
    moves = Moves(tuple(shape), axis, tuple(extents))

    def box():
        starts = [pick([0, n - extent]) for n, extent in zip(shape, extents, strict=True)]
        starts[axis] = pick([0, 1, 2])
        return moves.box(starts, pick([True, True, False]))

    versions, parts = {name: [f"{name}_old"] for name in "abc"[: pick([1, 2, 3])]}, ["x"]
    for _ in range(pick([3, 6, 9])):
        chain = pick(list(versions.values()))
        if pick([True, False]):
            chain.append(moves.update(chain[-1] if rng.random() < 0.9 else pick(chain), pick(parts), box()))
        else:
            part = moves.cut(pick(chain), box())
            parts += [part, moves.larger(extents, part, pick(parts))]
    wholes = [each for chain in versions.values() for each in chain]
    outputs = {moves.larger(extents, parts[-1], pick(parts)), moves.larger(shape, pick(wholes), pick(wholes))}
    outputs |= {pick(wholes)} & moves.formulas.keys()
    ends = [chain[-1] for chain in versions.values()]
    states = dict(zip(versions, ends[:: pick([1, 1, -1])], strict=True))
    moves.agree(tmp_path / "m.mil", states, sorted(outputs), pick(GENERATIONS), (0, 5, 2))


@pytest.mark.parametrize("seed", [*range(24), *(pytest.param(at, marks=pytest.mark.large) for at in range(24, 400))])
def test_boxes_move_as_in_numpy(tmp_path, seed):
    _random_moves(tmp_path, seed)


@pytest.mark.parametrize(
    ("shape", "axis", "count"),
    [((1, 2, 16, 32), 2, 40), ((2, 1, 2, 16, 24), 3, 2), ((1, 2, 24, 16), 3, 2), ((1, 80, 1, 16), 3, 1)],
    ids=["a state for each layer", "rank 5", "along the last axis", "channels first"],
)
def test_the_usual_layouts_are_one_program_and_are_not_copied(tmp_path, shape, axis, count):
    moves = Moves(shape, axis, extents := (*shape[:axis], 1, *shape[axis + 1 :]))
    x, states, box = "x", {}, moves.box([0] * len(shape), True)
    for name in (f"s{number}" for number in range(count)):
        states[name] = moves.update(f"{name}_old", moves.larger(extents, x, "x"), box)
        x = moves.cut(states[name], box)
    model, state = moves.agree(tmp_path / "m.mil", states, [x], "h16", (3, 15))
    assert len(model.programs) == 1 and len(model.tasks) <= 4 * count
    before = dict(state.arrays)
    model.predict({"x": np.ones(extents), "at": [0]}, state)
    assert all(np.shares_memory(before[name], state.arrays[name]) for name in states)


def _constants(**values):
    return " ".join(f"{name} = Constant<value_ints = {each}>()" for name, each in values.items())


_TRANSPOSED = """c = Transpose<perm = [2, 0, 1, 3]>({cache}) u = Transpose<perm = [2, 0, 1, 3]>(r)
    i = Unsqueeze({ids}, last) s = ScatterND(c, i, u) {new} = Transpose<perm = [1, 2, 0, 3]>(s)"""
_ROWS = "end = Add(at, three) rows = Slice(every, at, end) "
_EXPORTED = {
    "index_copy, traced": "e = Reshape(ids, column) i = Expand(e, size) new = ScatterElements<axis = 2>(cache, i, r)",
    "index_copy, by dynamo": _TRANSPOSED.format(cache="cache", ids="ids", new="new"),
    "arange": "a = Squeeze(at) n = Squeeze(three) b = Add(a, n) step = Squeeze(one) rows = Range(a, b, step)"
    + _TRANSPOSED.format(cache="cache", ids="rows", new="new"),
    "arange, traced": """a = Squeeze(at) n = Squeeze(three) b = Add(a, n) step = Constant<value_float = 1.0>()
    low = Cast<to = 1>(a) high = Cast<to = 1>(b) reals = Range(low, high, step) rows = Cast<to = 7>(reals)"""
    + _TRANSPOSED.format(cache="cache", ids="rows", new="new"),
    "a slice, traced": _ROWS
    + """h = Reshape(heads, by_head) t = Reshape(rows, column) i0 = Expand(one, grid) i1 = Expand(h, grid)
    i2 = Expand(t, grid) i = Concat<axis = -1>(i0, i1, i2) new = ScatterND(cache, i, r)""",
    "a slice, by dynamo": _ROWS
    + "layer = Slice(cache, one, two)"
    + _TRANSPOSED.format(cache="layer", ids="rows", new="changed")
    + "j = Unsqueeze(one, last) new = ScatterND(cache, j, changed)",
}


@pytest.mark.parametrize("spelling", _EXPORTED)
def test_an_exported_cache_is_updated_in_place(tmp_path, spelling):
    constants = _constants(one=[1], two=[2], three=[3], last=[-1], every=list(range(16)), heads=[0, 1])
    constants += _constants(column=[1, 1, 3, 1], size=[1, 2, 3, 24], by_head=[1, 2, 1, 1], grid=[1, 2, 3, 1])
    layers = 2 if "slice" in spelling else 1
    cache = f"float[{layers}, 2, 16, 24]"
    signature = f"({cache} cache, float[1, 2, 3, 24] x, int64[1] at, int64[3] ids) => ({cache} new, {cache} y)"
    body = f"{constants} r = Relu(x) {_EXPORTED[spelling]} y = Neg(new)"
    path = tmp_path / "m.onnx"
    onnx.save(onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 18]> g {signature} {{ {body} }}'), path)
    model, rng = anetools.load(path), np.random.default_rng(0)
    assert len(model.programs) == 1
    assert sum("cache@state" in each.name for each in model.program.outputs) == (3 if "index" in spelling else 1)
    for at, ids in [(0, [0, 1, 2]), (13, [9, -1, 4])]:
        given = {x.name: rng.integers(-9, 9, x.shape).astype(np.float32) for x in model.inputs}
        given |= {"at": np.array([at]), "ids": np.array(ids)}
        expected = onnxruntime.InferenceSession(path).run(None, given)
        assert all(map(np.array_equal, model.predict(given).values(), expected))
