"""The engine-free half of `xp`, the namespace that specs are written against."""
