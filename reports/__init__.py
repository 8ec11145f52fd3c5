"""One renderer a format, from results alone. Each module's `RENDERER` is found through an entry point."""
