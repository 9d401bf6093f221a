"""The matrix product, which inner products and pointwise convolutions run on too."""
