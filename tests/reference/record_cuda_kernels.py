"""Records which operators and types ONNX Runtime's CUDA provider registers.

    pip install "onnxruntime-gpu[cuda,cudnn]==1.31.1"
    python tests/reference/record_cuda_kernels.py

Listing kernels creates every provider, TensorRT too. With no driver, stub libcuda.so.1, the CUDA runtime's device
queries and the TensorRT provider; no kernel is run.
"""

import json
import os
from pathlib import Path

os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import onnxruntime
from onnxruntime.capi import onnxruntime_pybind11_state as state

OPSETS = {"": 21, "com.microsoft": 1}
OPERATORS = """Abs Add ArgMax Cast CausalConvWithState Clip Concat CumSum Div Equal Exp Expand FastGelu Floor Gather
GatherElements Gelu Gemm Greater GreaterOrEqual Identity If LayerNormalization Less LinearAttention Log LogSoftmax
MatMul MatMulNBits MatMulNBitsMlp MatMulNBitsQkv Max Min MoE Mod Mul Neg Pad PagedAttention QMoE QuickGelu Reciprocal
ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceSum Relu Reshape ScatterElements ScatterND Sigmoid
SimplifiedLayerNormalization Sin SkipLayerNormalization SkipSimplifiedLayerNormalization Slice Softmax Split Sqrt Sub
Sum Tanh TopK Transpose Where""".split()

onnxruntime.preload_dlls()
operators = {}
for schema in sorted(state.get_all_operator_schema(), key=lambda schema: schema.since_version):
    if schema.name in OPERATORS and schema.since_version <= OPSETS.get(schema.domain, 0):
        kernels = [
            {name: sorted(kind[7:-1] for kind in kinds if kind.startswith("tensor(")) for name, kinds in kernel.type_constraints.items()}
            for kernel in state.get_all_opkernel_def()
            if (kernel.provider, kernel.domain, kernel.op_name) == ("CUDAExecutionProvider", schema.domain, schema.name)
            and kernel.version_range[0] <= schema.since_version <= kernel.version_range[1]
        ]
        operators[f"{schema.domain}:{schema.name}"] = dict(
            inputs=[formal.typeStr for formal in schema.inputs],
            outputs=[formal.typeStr for formal in schema.outputs],
            attributes=sorted(schema.attributes),
            kernels=[kernel for index, kernel in enumerate(kernels) if kernel not in kernels[:index]],
        )

path = Path(__file__).parent.parent / "fixtures" / "cuda-kernels.json"
path.write_text(json.dumps(dict(onnxruntime=onnxruntime.__version__, operators=operators), sort_keys=True) + "\n")
