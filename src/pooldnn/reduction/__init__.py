"""Reductions and running sums. Networks run them; they are no public primitive."""
