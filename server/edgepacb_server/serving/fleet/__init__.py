"""What nodes need that are flashed once and have no way back: old policies, kept packets, gaps and signs of drift."""
