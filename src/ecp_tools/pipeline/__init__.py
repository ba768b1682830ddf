"""Joins the stages, and owns processes, scratch files and writes."""
