"""The mathematics of checking, on NumPy vectors and callables. It knows no engine, case or status.

docs/numerical-method.md states the error model and tells how these modules fit together.
"""
