"""Bijections, networks and training on torch. Nothing here knows of tables."""
