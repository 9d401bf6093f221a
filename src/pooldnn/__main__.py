"""`python -m pooldnn`."""

from pooldnn.cli import main

if __name__ == "__main__":
    main()
