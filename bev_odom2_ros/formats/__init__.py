"""One module per file or message format."""
