"""Real clusters on one machine, for the tests and benchmarks. __main__.py runs one by hand."""
