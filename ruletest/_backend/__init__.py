"""What the core asks of the backend of an engine, how it finds one, and what backends share. Imports no NumPy."""
