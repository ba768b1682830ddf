"""Replays an agent's days, and raises and explains alarms. docs/monitor.md describes the method."""
