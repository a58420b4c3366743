"""The kinds of answer that can be certified, one module for each."""
