"""Keeps a row for every record and a line for every session, and answers queries about them."""
