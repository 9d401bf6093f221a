"""The typed tensor program that importers build and passes rewrite."""
