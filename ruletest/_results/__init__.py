"""What the checks found: one result, the report of a call, and the record of a run. Imports no NumPy."""
