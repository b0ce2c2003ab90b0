"""Times an Arm program on a model of a core. docs/performance.md says how far to trust it."""
