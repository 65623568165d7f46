"""A name for array types. Shapes are in each docstring."""

from typing import Any

from numpy.typing import NDArray

Array = NDArray[Any]
