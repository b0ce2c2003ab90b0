"""Arm Compute Library's GEMMLowp and AddMulAdd."""

from emll_tvm.api.views.view import View


class Acl(View):
    pass
