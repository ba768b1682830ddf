"""Replays an agent's days, and raises and explains alarms. See docs/methods/alarms.md."""
