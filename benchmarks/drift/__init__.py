"""How often each drift detector raises a false alarm, and how often it finds a real decline."""
