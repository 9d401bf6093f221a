"""What every generator stands on: views, splits, plans, the output stage and the matrix tile."""
