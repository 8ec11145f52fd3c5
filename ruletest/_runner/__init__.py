"""The runner: a pytest session that turns specs into items and their results into a record."""
