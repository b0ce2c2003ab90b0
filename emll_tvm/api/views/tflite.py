"""TFLite's cpu_backend_gemm."""

from emll_tvm.api.views.view import View


class Tflite(View):
    pass
