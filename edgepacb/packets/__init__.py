"""One packet a frame, for links with no connection: the packet, the policy's file, the encoder, a file of packets."""
