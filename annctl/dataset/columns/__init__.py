"""Assignment of roles to a table's columns."""
