"""Renders results for terminals, browsers and CI servers. Nothing is computed here."""
