"""Views of a result: terminal, JSON and the formats of CI systems."""
