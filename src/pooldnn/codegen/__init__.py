"""From a kernel written in a small vector vocabulary to machine code."""
