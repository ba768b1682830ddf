"""Provides an OpenAgents network mod that tells agents that deliver from those merely alive.

A network loads it by this package's name. Only `mod` is public, and only it imports OpenAgents.
"""
