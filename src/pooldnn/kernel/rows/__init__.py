"""One kernel over rows, under softmax, the normalisations and the reductions.

A row is the elements that share their statistics. A `Method` says what to find of each row and
what to write, in a few passes. This one divides each row by its sum:

    total = rows.fold("add", rows.element, lambda piece: piece.x)
    share = rows.derive(lambda total: 1 / total, total)
    rows.write(lambda piece: piece.x * piece[share])

The two strategies differ only in where a vector's lanes lie: along one row, or across several.
"""
