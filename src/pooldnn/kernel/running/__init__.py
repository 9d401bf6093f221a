"""Windows that overlap, at a cost that barely grows with their length.

Nothing is ever subtracted, so a NaN or a huge value stays in its own windows.

`down` runs them over whole rows or slabs, `along` runs them along one line of scratch, and
`unrolled` over vectors in registers.
"""
