"""The one place that opens a model in onnxruntime."""

import os

from shield.errors import ShieldError

# onnxruntime reads this while it is imported.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"

import onnxruntime

# In case the program imported onnxruntime before us.
onnxruntime.disable_telemetry_events()


def open_session(model: bytes, name: str, side_files: str = os.devnull) -> onnxruntime.InferenceSession:
    """`side_files` is the folder of the model's external data. By default it may have none."""
    options = onnxruntime.SessionOptions()
    # Worker threads spin, and would take cores from the controller.
    options.intra_op_num_threads = 1
    options.inter_op_num_threads = 1
    options.log_severity_level = 4
    # A model given as bytes could otherwise read side files from the working directory.
    options.add_session_config_entry("session.model_external_initializers_file_folder_path", side_files)
    try:
        return onnxruntime.InferenceSession(model, options, providers=["CPUExecutionProvider"], enable_fallback=False)
    except Exception as error:  # onnxruntime's errors share no narrower base
        raise ShieldError(f"{name} is not a whole ONNX model: {error}") from error
