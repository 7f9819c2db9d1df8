"""Maximum input sizes. docs/reference/data.md documents them."""

MAX_CONFIG_BYTES = 1 << 20
MAX_CONFIG_DEPTH = 32
MAX_CONFIG_VALUES = 200_000  # After YAML aliases are expanded.
MAX_LAYERS = 1_000  # After each Repeat is expanded.
MAX_COLUMNS = 20_000
MAX_CELL_CHARACTERS = 1_000_000
MAX_LINE_BYTES = 64 << 20
MAX_WORKBOOK_BYTES = 1 << 30  # After decompression.
MAX_WORKBOOK_CELLS = 50_000_000
MAX_ONE_HOT_WIDTH = 10_000  # Per column.
MAX_CLASSES = 5_000
MAX_TARGETS = 1_000
MAX_LABELS = 2_000
MAX_LABEL_MATRIX_SIZE = 400_000_000  # Rows times labels, since y_true is held in memory.
MAX_IMAGE_SIDE = 1024  # Pixels, after resizing to the network's input.
