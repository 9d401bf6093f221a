"""Programs for working on pooldnn. They are not part of the installed package."""
