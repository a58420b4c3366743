"""Choosing, from the tuning frames alone, the settings that the test will try."""
