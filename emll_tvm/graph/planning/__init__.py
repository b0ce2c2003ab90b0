"""From a graph to a program: the steps, their kernels, and the place of every buffer."""
