"""The version of emll-tvm."""

VERSION = "0.2.0"
