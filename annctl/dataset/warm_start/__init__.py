"""What a warm start inherits from its parent run: preprocessing, and the use of each row."""
