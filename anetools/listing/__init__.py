"""A program with its constants as named blocks in place of offsets: what YAML shows and ops become."""
