"""Plumbing that knows nothing of derivatives: errors, places in files, time limits and settings."""
