"""An Operation's canonical form: all that decides its values, and nothing else.

Tensors go by name. Strides of axes of extent 1, staging areas, idle fields and packing are gone. Two tasks
differ functionally when their canonical forms or their coefficients do.
"""

from anetools.isa.operation import Kernel, Neural, Operation, View, Window
from anetools.isa.strided import matrix_blocks
from anetools.isa.summary import Names

Canonical = dict[str, object]

_STATED_APART = ("window", "kernel")
_WITHOUT_EFFECT = ("cores", "unicast", "patch_height")


def canonical(operation: Operation, names: Names) -> Canonical:
    engine = operation.engine
    form: Canonical = {"engine": "ne" if isinstance(engine, Neural) else "pe", "shape": operation.shape}
    for number, source in enumerate(operation.sources, 1):
        form |= _view(f"source{number}", source.view, names)
        if source.kept:
            form |= _view(f"source{number}.kept", source.kept, names)
        form |= {f"source{number}.relu": source.relu, f"source{number}.transposed": source.transposed}
    form |= {name: value for name, value in engine._asdict().items() if name not in _STATED_APART + _WITHOUT_EFFECT}
    if engine.window:
        form |= _window(engine.window, operation)
    if operation.kernel:
        form |= _kernel(operation.kernel, names)
    return form | _view("result", operation.result, names) | {"result.transposed": operation.transposed}


def _view(name: str, view: View, names: Names) -> Canonical:
    fields = view._asdict() | {"space": names[view.space]}
    return {f"{name}.{field}": value for field, value in fields.items()}


def _window(window: Window, operation: Operation) -> Canonical:
    fields = window._asdict()
    taps = operation.engine.taps if isinstance(operation.engine, Neural) else window.size
    if not window.leaves(taps, operation.extent):
        del fields["fill"]
    return {f"window.{field}": value for field, value in fields.items()}


def _kernel(kernel: Kernel, names: Names) -> Canonical:
    layout = kernel.layout
    form: Canonical = {
        "weights": layout.weights,
        "channel_bias": layout.bias,
        "channel_scale": layout.scale,
        "zero_point": layout.zero_point,
    }
    if kernel.streams and kernel.space not in names.constant_bars:  # a tensor, whose place matters
        form["weights.space"] = names[kernel.space]
        if layout.is_matrix:
            blocks = ((group, outputs.start, view.base, view.strides) for group, outputs, view in matrix_blocks(kernel))
            form["weights.blocks"] = tuple(sorted(blocks))
        else:
            form["weights.streams"] = (layout, kernel.streams)
    return {key: value for key, value in form.items() if value}
