"""The emll-tvm command."""
