"""Places where a pack runs. Each can call a function of emll.h, and nothing more."""
