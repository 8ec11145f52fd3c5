"""The engines that ruletest ships a backend for, one subpackage each."""
