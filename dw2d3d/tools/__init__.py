"""Commands that inspect data and runs."""
