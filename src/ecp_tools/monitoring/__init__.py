"""Replays an agent's days, and raises and explains alarms. docs/alarms.md describes the method."""
