"""Tensor intrinsics, by instruction, and their ordering for in-order cores."""
