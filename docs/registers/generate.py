"""Write each generation's page of the register manual from specs/."""

from pathlib import Path

from anetools.specs import generations
from anetools.tools.register_docs import manual_page

for name in generations.KNOWN:
    Path(__file__).with_name(f"{name}.md").write_text(manual_page(generations.by_name(name)))
