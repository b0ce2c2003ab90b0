"""Applies schedules and intrinsics to the compute definitions, giving plain C functions."""
