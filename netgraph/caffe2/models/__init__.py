"""Published networks, built with brew."""
