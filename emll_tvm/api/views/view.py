from functools import partial

from emll_tvm.api.elementwise import call_into
from emll_tvm.api.session import Session


class View:
    """Another library's interface, on a pack's kernels."""

    def __init__(self, session: Session, owner: object) -> None:
        self._session, self._call = session, partial(call_into, session)
        self._owner = owner  # the pack, which closes the session when it is collected
