"""The audit: watches a program call its custom rules, and checks them afterwards at those calls."""
