"""Write the generated pages of the register manual from specs/."""

from pathlib import Path

from anetools.tools.register_docs import manual_pages

for name, text in manual_pages().items():
    Path(__file__).with_name(name).write_text(text)
