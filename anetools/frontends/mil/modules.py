"""The PyTorch module of each layer, from the names that coremltools gives to weights.

It writes `layers.1.down_proj.weight` as `layers_1_down_proj_weight`, so only the dots around a number come back.
"""

import re
from collections.abc import Sequence
from os.path import commonprefix

from anetools.frontends.mil.syntax import Statement

_PARAMETER = re.compile(r"(?:p_)?(.+?)_(?:weight|bias|running_mean|running_var)(?:_|$)")
_GENERATED = re.compile(r"(var|op|const|linear|conv|input|x)_\d+(_|$)")  # a name that no module gave


def modules(statements: Sequence[Statement]) -> list[str]:
    """For each statement, or "". One without weights lies in the numbered block that holds its two neighbours."""
    constants = {name for each in statements if each.op.startswith("const") for name in each.results}
    own = [_of_weights(each, constants) for each in statements]
    weighted = [at for at, words in enumerate(own) if words]
    for first, last in zip(weighted, weighted[1:], strict=False):
        shared = list(commonprefix([own[first], own[last]]))
        if any(word.isdigit() for word in shared):
            own[first + 1 : last] = [shared] * (last - first - 1)
    return [_dotted(words) for words in own]


def _of_weights(statement: Statement, constants: set[str]) -> list[str]:
    names = (
        x for arguments in statement.arguments.values() for x in arguments if isinstance(x, str) and x in constants
    )
    matches = (_PARAMETER.match(name) for name in names if not statement.op.startswith("const"))
    found = [match[1] for match in matches if match and not _GENERATED.match(match[1])]
    return found[0].strip("_").split("_") if found else []


def _dotted(words: Sequence[str]) -> str:
    text = "".join(f".{word}." if word.isdigit() else f"_{word}_" for word in words)
    return re.sub(r"[._]{2}", lambda pair: "_" if pair[0] == "__" else ".", text)[1:-1]
