"""OpenCL kernels for 8-bit products: their plans, their schedules and their source."""
