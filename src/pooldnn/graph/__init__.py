"""Whole networks: graph, passes, layouts, steps, memory plan."""
