"""`import ane` under `ane device`: the real binding where one is installed, and ours otherwise."""

import importlib.util
import os
import sys


def _binding() -> object:
    here, path = os.path.dirname(os.path.abspath(__file__)), list(sys.path)
    sys.path[:] = [each for each in path if os.path.abspath(each) != here]
    del sys.modules["ane"]
    try:
        real = importlib.util.find_spec("ane")
        if real and real.origin:  # a folder that is merely named ane has no origin
            return importlib.import_module("ane")
    finally:
        sys.path[:] = path
    # The command's Python may not be the one that runs anetools. Its own packages still come first.
    sys.path += [each for each in os.environ["ANE_DEVICE_PACKAGES"].split(":") if each not in sys.path]
    return importlib.import_module("anetools.libane.on_node")


sys.modules["ane"] = _binding()  # type: ignore[assignment]
