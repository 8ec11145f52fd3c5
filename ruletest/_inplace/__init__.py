"""In-place rules: the memory that they act on, the tape that orders their calls, and their specs."""
