"""The Python interface to a pack. It imports numpy and nothing else."""
