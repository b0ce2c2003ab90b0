"""What C must find true of a struct for the loader's copy of it to be right."""

import ctypes


def layout_claims(structs):
    for name, struct in structs.items():
        yield f"sizeof({name}) == {ctypes.sizeof(struct)}"
        for field, _ in struct._fields_:
            yield f"offsetof({name}, {field}) == {getattr(struct, field).offset}"
            yield f"sizeof((({name} *)0)->{field}) == {getattr(struct, field).size}"
