"""The K loop of ARMv7, as generated assembly, and its arithmetic."""
