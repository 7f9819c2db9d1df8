"""Reading, parsing and writing of tables and images."""
