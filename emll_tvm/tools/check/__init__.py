"""`emll-tvm check`: every kernel that a place can run, against the reference."""
