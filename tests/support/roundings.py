"""Sums on which the roundings differ."""

# A sum, a scale, and the results of the double, the single and the float rounding.
PARTING_CASES = (
    (5, 0.5, 3, 3, 2),
    (-5, 0.5, -2, -2, -2),
    (1, 0.25, 1, 0, 0),
    (5, 0.25, 2, 1, 1),
    (-2, 0.25, -1, 0, 0),
    (-6, 0.25, -2, -1, -2),
    (1000, 0.0123, 12, 12, 12),
    (100, 1.5, 150, 150, 150),
)
