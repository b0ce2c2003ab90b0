"""SME2: the matrix unit, with vectors of 64 bytes.

The unit's array ZA is 64 such vectors. Every intrinsic here takes it for a row-major matrix: 32
rows of two vectors, or 16 rows of four. Vector n is a slice of the unit's tile n % 4, so in either
shape a matrix of sums is four independent tiles.
"""
