"""A model as a graph of a few primitive operations, which is all that later stages know."""
