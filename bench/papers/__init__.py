"""The two papers' experiments, one command each: `python -m bench.papers.NAME`. docs/papers.md has the results."""
