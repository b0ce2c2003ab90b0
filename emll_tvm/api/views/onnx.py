"""ONNX's quantization operators."""

from emll_tvm.api.views.view import View


class Onnx(View):
    pass
