"""TensorFlow's meta kernels."""

from emll_tvm.api.views.view import View


class Meta(View):
    pass
