"""EMLL's functions."""

from emll_tvm.api.views.view import View


class Emll(View):
    pass
