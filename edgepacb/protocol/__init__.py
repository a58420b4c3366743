"""The wire protocol, with no sockets and no clock: messages, and a state machine for each end.

A session is one feed's exchange on one connection. Both directions keep their order, so neither names the frame that a
piece or an answer is for: the n-th answer is to the n-th piece, and refinements come in the order asked.
"""
