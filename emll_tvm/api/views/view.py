from emll_tvm.api.session import Session


class View:
    def __init__(self, session: Session, owner: object) -> None:
        self._session = session
        self._owner = owner  # the pack, which closes the session when it is collected
