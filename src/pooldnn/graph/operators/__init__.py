"""Model formats' operators, each a few of the program's ops. Importers share them.

They compare open sizes only where the result depends on it: each comparison is a guard, and a size
that fails one needs a program of its own.
"""
