"""Small H13 programs written field by field, without the ops, the encoder or the packer under test."""

import warnings
from dataclasses import replace

import numpy as np

import anetools
from anetools.base.tensors import Tensor, default_strides
from anetools.emulator.session import Run, Session
from anetools.isa.encode.writes import field_bits
from anetools.isa.task import Task
from anetools.runtime.executable import Program
from anetools.specs import framing
from anetools.specs.fields import HEADER
from anetools.specs.generations import by_name

H13 = by_name("h13")
X, Y, Z = 4, 5, 6  # the BARs of the first input, the output and the second input
SCRATCH = 3


def integers(*shape, seed=0, low=-3, high=3):
    """Small whole numbers, on which the M1's arithmetic is exact."""
    return np.random.default_rng([seed, *shape]).integers(low, high + 1, shape).astype(np.float64)


def full_path(chip, ending):
    [path] = {chip.path(path) for path in chip.fields if f".{path}".endswith(f".{ending}")}
    return path


def with_fields(chip, task, fields):
    """Fields go by any unique ending of their path. An address in place of a path flips those bits."""
    words = dict(task.words)
    for ending, value in fields.items():
        if isinstance(ending, int):
            words[ending] = words.get(ending, chip.defaults.get(ending, 0)) ^ value
        else:
            register, field = chip.fields[full_path(chip, ending)]
            word = words.get(register.address, chip.defaults[register.address])
            words[register.address] = field.put(word, field_bits(field, value))
    return task._replace(words=words, records=None)


def edited(program, fields, index=0):
    tasks = list(program.descriptors)
    tasks[index] = with_fields(program.chip, tasks[index], fields)
    return replace(program, descriptors=tuple(tasks))


def dram(port, bar, shape, dtype="float16", interleave=1):
    """A port that reads or writes a whole [N, C, H, W] tensor, with N as the group."""
    dma, selector, element = {
        "src1": ("tile_dma_src.src1_", ("rbase0", "rbe0"), "in_fmt"),
        "src2": ("tile_dma_src.src2_", ("rbase1", "rbe1"), "src2_in_fmt"),
        "result": ("tile_dma_dst.", ("wbase", "wbe"), "out_fmt"),
    }[port]
    strides, wide = default_strides(shape, dtype, interleave), dtype == "float16"
    fields = {f"{dma}{axis}_stride.stride": n for axis, n in zip(("group", "plane", "row"), strides, strict=False)}
    fields |= {selector[0]: bar, selector[1]: 1, element: dtype, f"{dma}fmt.mem_fmt": dtype}
    fields[f"{dma}fmt.truncate"] = 3 * wide
    if port == "src2":
        return fields | {"src2_type": "dma", "src1_dma_cfg.en": 1}
    return fields | {f"{dma}fmt.fmt_mode": wide, f"{dma}fmt.interleave": interleave}


def l2(port, base, shape):
    strides = zip(("group", "channel", "row"), default_strides(shape, "float16"), strict=False)
    fields = {f"l2.{port}_{axis}_stride.stride": n for axis, n in strides} | {f"l2.{port}_base.addr": base}
    if port == "src1":
        return fields | {"src_cfg.type": "l2_resident", "src1_dma_cfg.en": 0}
    if port == "src2":
        return fields | {"src2_type": "l2_resident", "src2_in_fmt": "float16"}
    return fields | {"result_cfg.type": "l2_resident", "tile_dma_dst.dma_cfg.en": 0}


def extents(x, y):
    fields = {"num_groups": x[0], "in_channels.channels": x[1], "in_dim.height": x[2], "in_dim.width": x[3]}
    return fields | {"out_channels.channels": y[1], "out_dim.height": y[2], "out_dim.width": y[3]}


def plain(x, y=None):
    """From the input to the output, whichever the engine."""
    return extents(x, y or x) | dram("src1", X, x) | dram("result", Y, y or x)


def window(size, stride=1, padding=0):
    return {"kh": size, "kw": size, "sy": stride, "sx": stride, "pad_top": padding, "pad_left": padding}


COPY = {"op_mode": "bypass", "kernel_mode": 1, "unicast_en": 1, "unicast_cin": 1}
CONV = {"op_mode": "conv", "kernel_mode": 0, "unicast_en": 0}
UNARY = {"task_type": "pe_one_operand", "second_source": "bias"}
BINARY = {"task_type": "pe_two_operands", "second_source": "src2"}
POOL = {"task_type": "pe_pool", "second_source": "bias"}
REDUCE = {"task_type": "pe_reduce_one_operand", "second_source": "bias"}


def stream_fields(streams, bar=1):
    fields, at = {"kbase0": bar, "kbe0": 1, "active_ne": (len(streams) - 1).bit_length()}, 0
    for core, stream in enumerate(streams):
        fields |= {f"coeff_dma_cfg_{core}.en": 1, f"coeff_base_{core}.addr": at, f"coeff_size_{core}.size": len(stream)}
        at += len(stream)
    return fields


def program(tasks, x, y=None, z=None, streams=(), dtypes=("float16", "float16"), interleaves=(1, 1), scratch=0):
    """`tasks` is one dictionary of fields or a list of them. The streams are those of the first task."""
    tasks = [tasks] if isinstance(tasks, dict) else list(tasks)
    tasks[0] = (stream_fields(streams) if streams else {}) | tasks[0]
    addresses = [*framing.header_addresses(H13, False), *(at for at in H13.registers if at < HEADER)]
    blank = Task({at: H13.defaults[at] for at in addresses})
    declared = [("x", x, dtypes[0], X, interleaves[0]), ("y", y or x, dtypes[1], Y, interleaves[1])]
    declared += [("z", z, "float16", Z, 1)] if z else []
    tensors = tuple(
        Tensor(name, shape, dtype, default_strides(shape, dtype, interleave), bar, bar == Y, interleave)
        for name, shape, dtype, bar, interleave in declared
    )
    made = tuple(with_fields(H13, blank, fields) for fields in tasks)
    return Program(H13, "hwx", tensors, made, {1: b"".join(streams)}, scratch)


def output(made, x, z=None, **options):
    """The one output, without the warning that an inferred rule gives."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", anetools.AneWarning)
        return anetools.run(made, {"x": x} if z is None else {"x": x, "z": z}, **options)["y"]


def started(made, x, z=None):
    return Run(Session(made), {"x": x} if z is None else {"x": x, "z": z})


def table(bounds, entries, lines=(0, 0, 0, 0), scale=0, mode=0, symmetry=0):
    """The 128 bytes of an activation table. `bounds` is x_low, x_high, y_low and y_high."""
    halves = np.array([*bounds, *entries, *lines], "<f2").tobytes()
    return halves + np.array([scale, mode | symmetry << 5], "<i2").tobytes() + bytes(42)


def _padded(data):
    return data + bytes(-len(data) % 64)


def _bit_string(values, widths):
    """Numbers end to end, lowest bit first."""
    bits = np.asarray(values, np.int64)[:, None] >> np.arange(16) & 1
    return np.packbits(bits[np.arange(16) < np.asarray(widths)[:, None]], bitorder="little").tobytes()


def _block(weights, stride, slots, palette):
    """Weights are [lane, input, row, column], with the taps that a stride adds."""
    rows, columns = weights.shape[2:]
    taps = sorted(np.ndindex(rows, columns), key=lambda t: (t[0] % stride[0], t[1] % stride[1], *t))
    ordered = np.stack([weights[:, :, ky, kx] for ky, kx in taps]).transpose(2, 0, 1)
    ordered = np.pad(ordered, [(0, 0), (0, 0), (0, -len(weights) % (slots or 1))]).reshape(-1)
    codes, width = ordered.view(f"u{ordered.itemsize}").astype(np.int64), 8 * ordered.itemsize
    if palette is not None:
        codes, width = (ordered[:, None] == palette).argmax(axis=1), len(palette).bit_length() - 1
    if not slots:
        return _bit_string(codes, np.full(len(codes), width))
    present, codes = (np.pad(each, (0, -len(each) % 8)).reshape(-1, 8) for each in (ordered != 0, codes))
    values = np.column_stack([present @ (1 << np.arange(8)), codes])
    packets = _bit_string(values.reshape(-1), np.column_stack([np.full(len(codes), 8), present * width]).reshape(-1))
    return len(packets).to_bytes(3, "little") + packets


def pack(weights, cores=1, block=1, *, groups=1, stride=(1, 1), slots=0, bias=None, scale=None, head=b"", palette=None):
    """Each core's stream. Weights are [out, in, rows, columns], with an axis of phases after `out` if any."""
    weights = weights.astype(np.float16) if weights.dtype == np.float64 else weights
    weights = weights if weights.ndim == 5 else weights[:, None]
    weights = np.pad(weights, [(0, 0)] * 3 + [(0, -n % s) for n, s in zip(weights.shape[3:], stride, strict=True)])
    outputs, dealt = len(weights) // groups, [[] for _ in range(cores)]
    for start in range(0, outputs, cores * block):
        shares = np.array_split(np.arange(start, min(start + cores * block, outputs)), cores)
        for blocks, channels in zip(dealt, shares, strict=True):
            blocks += [channels] if len(channels) else []

    def one_block(channels):
        ahead = [np.repeat(each[channels], weights.shape[1]) for each in (scale, bias) if each is not None]
        lanes = weights[channels].reshape(-1, *weights.shape[2:])
        return b"".join(each.astype("<f2").tobytes() for each in ahead) + _block(lanes, stride, slots, palette)

    head += b"" if palette is None else _padded(palette.tobytes())
    return [
        head + b"".join(_padded(b"".join(one_block(g * outputs + each) for each in blocks)) for g in range(groups))
        for blocks in dealt
        if blocks
    ]


def windows(x, size, stride, padding, positions, **fill):
    """[..., rows, columns] as [tap, ..., output row, output column]."""
    x = np.pad(x, [(0, 0)] * (x.ndim - 2) + [(padding[0], size[0] + stride), (padding[1], size[1] + stride)], **fill)
    return np.stack([x[..., i::stride, j::stride][..., : positions[0], : positions[1]] for i, j in np.ndindex(*size)])


def correlate(x, weights, bias=None, stride=1, padding=(0, 0), positions=None, **fill):
    """[C, H, W] under [out, in / groups, rows, columns], in float64."""
    taps = windows(x.astype(np.float64), weights.shape[2:], stride, padding, positions or x.shape[1:], **fill)
    groups = len(x) // weights.shape[1]
    inputs = np.moveaxis(taps, 0, 1).reshape(groups, weights[0].size, -1)
    y = (weights.astype(np.float64).reshape(groups, -1, weights[0].size) @ inputs).reshape(-1, *taps.shape[2:])
    return y if bias is None else y + np.asarray(bias, np.float64)[:, None, None]


def examples():
    """One program for each kind of task, by name."""
    shape, column = (1, 4, 4, 4), (1, 4, 1, 1)
    weights, ramp = integers(4, 4, 3, 3), table((-4, 4, -1, 1), np.linspace(-1, 1, 33), scale=2, mode=1)
    conv, halved = plain(shape) | CONV | window(3, 1, 1), (1, 4, 2, 2)
    strided = plain(shape, halved) | CONV | window(3, 2) | {"kernel_cfg.sparse_fmt": 1}
    chained = {"result_cfg.type": "chained", "tile_dma_dst.dma_cfg.en": 0}
    return {
        "copy": program(plain(shape) | COPY, shape),
        "conv": program(conv | {"mac_cfg.bias_mode": 1}, shape, streams=pack(weights, 2, bias=integers(4))),
        "sparse": program(strided, shape, halved, streams=pack(weights, 2, stride=(2, 2), slots=2)),
        "table": program(plain(shape) | COPY | {"nonlinear_mode": "lut"}, shape, streams=[ramp]),
        "unary": program(plain(shape) | UNARY, shape),
        "binary": program(plain(shape) | BINARY | dram("src2", Z, shape), shape, z=shape),
        "reduce": program(plain(shape) | REDUCE | dram("result", Y, column), shape, column),
        "pool": program(plain(shape, halved) | POOL | window(3, 2, 1), shape, halved),
        "chain": program([plain(shape) | COPY | chained, plain(shape) | UNARY | {"src_cfg.type": "chained"}], shape),
        "l2": program(
            [plain(shape) | COPY | l2("result", 0, shape), plain(shape) | UNARY | l2("src1", 0, shape)], shape
        ),
    }


def inputs_for(made, seed=0):
    return {tensor.name: integers(*tensor.shape, seed=seed + tensor.bar) for tensor in made.inputs}
