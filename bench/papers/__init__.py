"""The two papers' experiments, each run as `python -m bench.papers.NAME`. docs/reference/papers.md has results."""
