"""The K loops of AArch64, as generated assembly, and its arithmetic."""
