"""Addresses and keys, which both ends use."""
