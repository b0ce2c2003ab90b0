"""The version of emll-tvm."""

VERSION = "0.1.0"
