"""Boards as data, and what the machine says about itself. Standard library only."""
