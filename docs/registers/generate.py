"""Write each generation's page of the register manual from specs/."""

from pathlib import Path

from anetools.analysis.manual import manual_page
from anetools.specs import generations

for name in generations.KNOWN:
    Path(__file__).with_name(f"{name}.md").write_text(manual_page(generations.by_name(name)))
