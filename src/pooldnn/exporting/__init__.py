"""Primitives and networks to take away: an object file and the C header that declares it."""
