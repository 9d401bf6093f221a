"""A differential fuzzer: seeded random problems, each implementation against the oracles."""
