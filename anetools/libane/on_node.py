"""What `import ane` gives under `ane device`: the binding on /dev/accel/accel0, where submissions are watched."""

from anetools.base.arrays import Array
from anetools.driver.client import OpenNode
from anetools.libane import binding
from anetools.specs import driver


class model(binding.model):
    def _open(self) -> OpenNode:
        return OpenNode(driver.NODE)

    def _result(self, view: Array) -> Array:
        """As in the real binding, the next call overwrites it."""
        return view


Model = model
