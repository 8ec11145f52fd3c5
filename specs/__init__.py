"""The shipped conformance suite. Its files load by path, as a user's do."""
