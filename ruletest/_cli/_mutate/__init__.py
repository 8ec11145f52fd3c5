"""`ruletest mutate`: breaks each spec's rule in small ways, and sees whether the checks notice."""
