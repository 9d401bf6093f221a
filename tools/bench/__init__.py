"""Benchmarks of pooldnn beside its peers. `python -m tools.bench --help` lists them."""
