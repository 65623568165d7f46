"""The one place that runs a model in onnxruntime."""

import os
from collections.abc import Callable
from functools import cached_property, partial

from shield.arrays import Array
from shield.errors import ShieldError

# onnxruntime reads this while it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# In case the program imported onnxruntime before us.
onnxruntime.disable_telemetry_events()
_RUN = onnxruntime.RunOptions()


def open_session(
    model: bytes, name: str, side_files: str = os.devnull, one_row: bool = False
) -> onnxruntime.InferenceSession:
    """`side_files` is the folder of the model's external data. By default it may have none."""
    options = onnxruntime.SessionOptions()
    # Worker threads spin, and would take cores from the controller.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # A model given as bytes could otherwise read side files from the working directory.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", side_files)
    if one_row:
        # Nodes that only repeat a constant for each row then fold away.
        options.add_free_dimension_override_by_name("B", 1)
        options.enable_cpu_mem_arena = False
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise ShieldError(f"{name} is not a whole ONNX model: {error}") from error


class OnnxBackend:
    """It calls `_sess`, since the public methods look for GPU graphs to replay, and add a seventh to a decision."""

    def __init__(self, model: bytes, name: str) -> None:
        self._model, self._name = model, name
        self._session = open_session(model, name)
        self.metadata: dict[str, str] = self._session.get_modelmeta().custom_metadata_map
        self._outputs = [output.name for output in self._session.get_outputs()]

    def run(self, inputs: dict[str, Array]) -> list[Array]:
        return self._session._sess.run(self._outputs, inputs, _RUN)

    def bind(self, inputs: dict[str, Array], outputs: dict[str, Array]) -> Callable[[], object]:
        session = self._one_row
        binding = session.io_binding()
        for arrays, bind in ((inputs, binding.bind_input), (outputs, binding.bind_output)):
            for name, array in arrays.items():
                bind(name, "cpu", 0, array.dtype, array.shape, array.ctypes.data)
        return partial(session._sess.run_with_iobinding, binding._iobinding, _RUN)

    @cached_property
    def _one_row(self) -> onnxruntime.InferenceSession:
        return open_session(self._model, self._name, one_row=True)
