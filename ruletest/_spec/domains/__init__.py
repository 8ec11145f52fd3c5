"""The values that an argument of a spec can take. `ruletest.domains` is the public face."""
