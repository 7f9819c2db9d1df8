"""Config schema, YAML parsing and validation."""
