"""Every operator in a few lines of numpy: the oracle of `check` and of the tests."""
