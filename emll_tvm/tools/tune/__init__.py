"""Searches for the fastest plan for each layer on a device, and keeps what it finds in logs."""
