"""Times GEMMs and models at a place, for `bench` and the tuner."""
