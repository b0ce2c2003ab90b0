"""Checking, timing and tuning a pack."""
