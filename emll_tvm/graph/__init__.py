"""Finds the layers of a model file, without loading its weights."""
