"""Runs a product in LiteRT, as a model with one 1x1 convolution."""

import flatbuffers
import numpy as np
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


def _made(kind, **fields):
    table = kind()
    vars(table).update(fields)
    return table


def _tensor(shape, dtype, buffer, scales, zero_point):
    """`scales` is one number, one for each channel, or None for floats."""
    kind = getattr(schema.TensorType, np.dtype(dtype).name.upper())
    tensor = _made(schema.TensorT, shape=shape, type=kind, buffer=buffer)
    if scales is not None:
        scales = np.ravel(scales).tolist()
        tensor.quantization = _made(
            schema.QuantizationParametersT, scale=scales, zeroPoint=[zero_point] * len(scales)
        )
    return tensor


def convolve(resolver, lhs, rhs, bias, scales=(None, None, None), dst_zero_point=0):
    """`scales` are those of lhs, rhs and dst. dst has the type of rhs."""
    (rows, depth), cols, dtype = lhs.data.shape, rhs.data.shape[1], rhs.data.dtype
    lhs_scale, rhs_scale, dst_scale = scales
    bias_scale = None if lhs_scale is None else lhs_scale * rhs_scale
    tensors = [
        _tensor([1, 1, cols, depth], dtype, 0, rhs_scale, rhs.zero_point),
        _tensor([rows, 1, 1, depth], lhs.data.dtype, 1, lhs_scale, lhs.zero_point),
        _tensor([rows], bias.dtype, 2, bias_scale, 0),
        _tensor([1, 1, cols, rows], dtype, 0, dst_scale, dst_zero_point),
    ]
    operator = _made(
        schema.OperatorT,
        inputs=[0, 1, 2],
        outputs=[3],
        builtinOptionsType=schema.BuiltinOptions.Conv2DOptions,
        builtinOptions=_made(schema.Conv2DOptionsT, strideW=1, strideH=1),
    )
    code = schema.BuiltinOperator.CONV_2D
    constants = [np.frombuffer(array.tobytes(), "u1") for array in (lhs.data, bias)]
    model = _made(
        schema.ModelT,
        version=3,
        operatorCodes=[_made(schema.OperatorCodeT, builtinCode=code, deprecatedBuiltinCode=code)],
        subgraphs=[
            _made(schema.SubGraphT, tensors=tensors, inputs=[0], outputs=[3], operators=[operator])
        ],
        buffers=[_made(schema.BufferT, data=data) for data in (None, *constants)],
    )
    builder = flatbuffers.Builder()
    builder.Finish(model.Pack(builder), b"TFL3")
    interpreter = Interpreter(
        model_content=bytes(builder.Output()),
        experimental_op_resolver_type=OpResolverType[resolver],
    )
    interpreter.allocate_tensors()
    interpreter.set_tensor(0, np.ascontiguousarray(rhs.data.T)[None, None])
    interpreter.invoke()
    return interpreter.get_tensor(3)[0, 0].T
