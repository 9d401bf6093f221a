"""Convolutions whose groups have one input each."""
