"""Turns paths into JSON values with their places: finds, decodes, splits and parses files."""
