"""Model formats' operators, built from a `Graph`'s few kinds of node. Front ends share them."""
