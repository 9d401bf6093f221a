"""From an optimised program to steps, their memory, and the one call that runs them."""
