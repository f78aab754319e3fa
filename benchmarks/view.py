"""What it costs Chromium to open and scroll the page of `ane view` for 5,000 tasks.

Times are the CPU time of the page's main thread: script, style, layout and paint. A frame at 60 Hz has 16.7 ms.
"""

import os
import shutil
import tempfile
from pathlib import Path

import numpy as np
from playwright.sync_api import sync_playwright

import anetools
from anetools.tools.inspector.content import content
from anetools.tools.inspector.page import page

BLOCKS, FRAMES = 1250, 120
SCROLL = """async ([frames, pixels]) => {
  for (let frame = 0; frame < frames; frame++) {
    document.getElementById("list").scrollTop += pixels;
    await new Promise(requestAnimationFrame);
  }
}"""


def residual_blocks() -> anetools.Program:
    net, rng = anetools.Builder(), np.random.default_rng(0)
    x = net.input("x", (1, 8, 4, 4))
    for block in range(BLOCKS):
        y = x
        for layer in range(3):
            y = net.conv(y, rng.normal(size=(8, 8, 1, 1)), activation="relu", name=f"block.{block}.conv{layer}")
        x = net.add(x, y, name=f"block.{block}.add")
    net.output("y", x)
    return net.build()


def main() -> None:
    program = residual_blocks()
    with tempfile.TemporaryDirectory() as folder, sync_playwright() as driver:
        file = Path(folder, "page.html")
        print(f"{len(program.tasks)} tasks, {file.write_bytes(page(content(program, 'blocks'))) / 1e6:.1f} MB")
        browser = driver.chromium.launch(
            executable_path=shutil.which("chromium"),
            chromium_sandbox=os.geteuid() != 0,
            args=["--disable-background-networking"],
        )
        tab = browser.new_page(viewport={"width": 1366, "height": 800})
        session = tab.context.new_cdp_session(tab)
        session.send("Performance.enable", {"timeDomain": "threadTicks"})

        def milliseconds() -> float:
            metrics = session.send("Performance.getMetrics")["metrics"]
            return 1000 * next(each["value"] for each in metrics if each["name"] == "TaskDuration")

        tab.goto(file.as_uri())
        print(f"opening: {milliseconds():.0f} ms")
        for name, pixels in (("a wheel, 40 pixels a frame", 40), ("the scroll bar, new rows in every frame", 1400)):
            start = milliseconds()
            tab.evaluate(SCROLL, [FRAMES, pixels])
            print(f"{name}: {(milliseconds() - start) / FRAMES:.1f} ms a frame")


if __name__ == "__main__":
    main()
