"""Each format's own library, made to quantise one matrix. For record_packed.py.

A packer takes a float32 matrix [rows, columns]. It returns the tensors that the format saves for it, and the float32
matrix that the library reads back from those.
"""

import importlib
import importlib.util
import sys
import types

import torch
from compressed_tensors.compressors.naive_quantized import NaiveQuantizationCompressor
from compressed_tensors.compressors.pack_quantized import PackedQuantizationCompressor
from compressed_tensors.compressors.pack_quantized.helpers import pack_to_int32, unpack_from_int32
from compressed_tensors.quantization import QuantizationArgs, QuantizationScheme
from compressed_tensors.quantization.utils import calculate_qparams


def import_alone(name):
    """Skips the `__init__` of each package above a module. Those need older releases of transformers."""
    parts = name.split(".")
    [root] = sys.modules[parts[0]].__path__ if parts[0] in sys.modules else importlib.util.find_spec(parts[0]).submodule_search_locations
    for depth in range(1, len(parts)):
        package = sys.modules.setdefault(".".join(parts[:depth]), types.ModuleType(".".join(parts[:depth])))
        package.__path__ = ["/".join([root, *parts[1:depth]])]
    return importlib.import_module(name)


def linear_of(weight):
    linear = torch.nn.Linear(*reversed(weight.shape), bias=False)
    linear.weight.data = weight
    return linear


def round_to_nearest(weight, bits, g_idx, sym):
    """The matrix on its grid, and scales and zeros of [rows, groups]. No zero is 0, which AutoGPTQ cannot pack."""
    top = 2**bits - 1
    groups = [weight[:, g_idx == group] for group in range(int(g_idx.max()) + 1)]
    low, high = (torch.stack([reduce(group, 1) for group in groups], 1) for reduce in (torch.amin, torch.amax))
    scales = ((2 * torch.maximum(-low, high) if sym else high - low) / top).half().float()
    zeros = torch.full_like(scales, 2 ** (bits - 1)) if sym else (-low / scales).round().clamp(1, top)
    levels = ((weight / scales[:, g_idx]).round() + zeros[:, g_idx]).clamp(0, top)
    return (levels - zeros[:, g_idx]) * scales[:, g_idx], scales, zeros


def awq(group):
    def pack(weight):
        gemm = import_alone("awq.modules.linear.gemm")
        rounded, scales, zeros = round_to_nearest(weight, 4, torch.arange(weight.shape[1]) // group, False)
        packed = gemm.WQLinear_GEMM.from_linear(linear_of(rounded), 4, group, scales=scales.T.contiguous(), zeros=zeros.T.contiguous())
        return packed.state_dict(), gemm.dequantize_gemm(packed.qweight, packed.qzeros, packed.scales.float(), 4, group).T

    return pack


def gptq(bits, group, sym, desc_act=False, zero_bias=False, library="auto_gptq.nn_modules.qlinear.qlinear_cuda"):
    def pack(weight):
        rows, columns = weight.shape
        g_idx = torch.arange(columns, dtype=torch.int32) // (columns if group == -1 else group)
        if desc_act:
            g_idx = g_idx[torch.randperm(columns)]
        rounded, scales, zeros = round_to_nearest(weight, bits, g_idx, sym)
        load = import_alone if library.startswith("auto_gptq") else importlib.import_module
        packed = load(library).QuantLinear(bits, group, columns, rows, False)
        packed.device = "cpu"
        packed.pack(linear_of(rounded), scales, zeros, g_idx)
        tensors = packed.state_dict() | dict(scales=packed.scales.half())
        if zero_bias:
            tensors["bias"] = torch.zeros(rows).half()
        return tensors, packed.float()(torch.eye(columns)).T

    return pack


def auto_round(bits, group):
    """Its own layout is GPTQ's second version, without g_idx."""
    return gptq(bits, group, False, library="auto_round_extension.torch.qlinear_torch")


def compressed(packed=False, actorder=False, scale_dtype=torch.bfloat16, **arguments):
    args = QuantizationArgs(**arguments)
    scheme = QuantizationScheme(targets=["Linear"], weights=args)
    compressor = PackedQuantizationCompressor if packed else NaiveQuantizationCompressor

    def pack(weight):
        rows, columns = weight.shape
        height, width = args.block_structure or {"tensor": (rows, columns)}.get(args.strategy, (1, args.group_size or columns))
        # The library no longer has g_idx, so it is given the columns in their groups' order.
        order = torch.randperm(columns) if actorder else torch.arange(columns)
        weight = weight[:, order]
        extremes = [sign * torch.nn.functional.max_pool2d(sign * weight[None], (height, width), ceil_mode=True)[0] for sign in (-1, 1)]
        scale, zero = calculate_qparams(*(each.flatten() if args.strategy == "tensor" else each for each in extremes), args)
        scale = scale.to(scale_dtype)
        tensors = compressor.compress(dict(weight=weight, weight_scale=scale.float(), weight_zero_point=zero), scheme)
        values = compressor.decompress(tensors, scheme)["weight"][:, order.argsort()]
        if actorder:
            tensors |= dict(weight_packed=repacked(tensors, args, order), weight_g_idx=(order.argsort() // width).int())
        return tensors | dict(weight_scale=scale), values

    pack.args = args
    return pack


def repacked(tensors, args, order):
    levels = unpack_from_int32(tensors["weight_packed"], args.num_bits, tensors["weight_shape"])
    return pack_to_int32(levels[:, order.argsort()], args.num_bits)


def fp8_tiles(height, width, scale_dtype=torch.float32):
    """transformers refuses tiles that do not divide a matrix, and compressed-tensors has the same ones by another name."""
    blocks = compressed(type="float", strategy="block", block_structure=[height, width], scale_dtype=scale_dtype)

    def pack(weight):
        tensors, values = blocks(weight)
        return dict(weight=tensors["weight"], weight_scale_inv=tensors["weight_scale"]), values

    return pack
