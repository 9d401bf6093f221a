"""Whole networks: a program (`ir`), its rewrites (`passes`), and its steps (`lowering`)."""
