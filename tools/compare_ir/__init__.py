"""Proves a refactoring: compares the IR that two commits generate."""
