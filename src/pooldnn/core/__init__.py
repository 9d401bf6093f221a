"""What a problem is made of: dtypes, layouts, windows, attributes and errors."""
