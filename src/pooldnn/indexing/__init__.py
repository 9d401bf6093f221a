"""Gathering by indices that are known only at run time. It is no public primitive."""
