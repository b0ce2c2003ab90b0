"""Times GEMMs at a place, for `bench` and the tuner."""
