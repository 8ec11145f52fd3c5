"""Makes formulas into rules that an engine can call, and lets a rule call its engine in turn."""
