"""What a detector gives: recognising its head, and decoding its boxes."""
