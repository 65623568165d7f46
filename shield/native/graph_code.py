"""A shield's graph as one C function of one row, written by emx-onnx-cgen."""

import re
import sys
from collections import defaultdict
from itertools import count

import onnx
from emx_onnx_cgen import CodegenError, ShapeInferenceError, UnsupportedOpError
from emx_onnx_cgen.compiler import Compiler, CompilerOptions

from shield.errors import ShieldError

_OPTIONS = CompilerOptions(
    model_name="graph",
    # By default, large weights go to a side file, and large temporaries become static.
    large_weight_threshold=0,
    large_temp_threshold_bytes=sys.maxsize,
)


def graph_code(data: bytes) -> str:
    """`static void graph(inputs..., outputs...)`, in a source that exports nothing."""
    try:
        code = Compiler(_OPTIONS).compile(_anonymous(onnx.load_from_string(data)))
    except (CodegenError, ShapeInferenceError, UnsupportedOpError) as error:
        raise ShieldError(f"This file's graph cannot be turned into C: {error}") from error
    # So that several shields can be linked into one program.
    code = re.sub(r"^extern const .*\n|^_Bool graph_load\(.*\n(?: .*\n)*}\n", "", code, flags=re.MULTILINE)
    # A dense layer may then be compiled by itself, where only `restrict` lets its loops be vectorised.
    code = re.sub(
        r"^(EMX_NODE_FN void node\d+_gemm\(.* output\[)", r"DENSE_LAYER \1restrict ", code, flags=re.MULTILINE
    )
    return re.sub(r"^(?=const |void graph\()", "static ", code, flags=re.MULTILINE)


def _anonymous(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same graph for one row, with none of the file's text, which the generator would copy into comments."""
    graph, numbers = model.graph, count()
    names: dict[str, str] = defaultdict(lambda: f"t{next(numbers)}", {"": ""})

    def one_row(tensor: onnx.ValueInfoProto) -> onnx.ValueInfoProto:
        kind = tensor.type.tensor_type
        row = [axis.dim_value for axis in kind.shape.dim[1:]]
        return onnx.helper.make_tensor_value_info(names[tensor.name], kind.elem_type, [1, *row])

    def renamed(node: onnx.NodeProto) -> onnx.NodeProto:
        numeric = onnx.AttributeProto.INT, onnx.AttributeProto.FLOAT
        if node.domain or any(each.type not in numeric for each in node.attribute):
            raise ShieldError(f"This file's graph has a {node.op_type} that `shield export` never writes.")
        attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
        return onnx.helper.make_node(
            node.op_type, [names[name] for name in node.input], [names[name] for name in node.output], **attributes
        )

    given = {tensor.name for tensor in graph.input}
    constants = [
        onnx.numpy_helper.from_array(onnx.numpy_helper.to_array(tensor), names[tensor.name])
        for tensor in graph.initializer
        if tensor.name not in given
    ]
    inputs, outputs = ([one_row(tensor) for tensor in tensors] for tensors in (graph.input, graph.output))
    plain = onnx.helper.make_graph([renamed(node) for node in graph.node], "shield", inputs, outputs, constants)
    opsets = [each for each in model.opset_import if not each.domain]
    return onnx.helper.make_model(plain, opset_imports=opsets, ir_version=model.ir_version)
