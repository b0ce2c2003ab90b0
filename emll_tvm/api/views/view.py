from emll_tvm.api.session import Session


class View:
    """Another library's interface, on a pack's kernels."""

    def __init__(self, session: Session, owner: object) -> None:
        self._session, self._call = session, session.call_into
        self._owner = owner  # the pack, which closes the session when it is collected

    def __repr__(self) -> str:
        return f"<the {type(self).__name__} view of {self._owner!r}>"
