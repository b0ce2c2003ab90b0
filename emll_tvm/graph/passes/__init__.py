"""Rewrites of the graph, in the order: simplify, precision, simplify again, packing."""
