"""The language of in-place specs. What runs their buffers and handles is `ruletest._inplace`."""
