"""Opens a report in Chromium."""

import html
import json
import os
import re
import shutil
import subprocess

import pytest

# The report forbids scripts, so a page around it does the measuring.
PROBE = """
<iframe src="report.html" style="width: WIDTHpx; height: 900px" onload="
  const page = this.contentDocument, all = query => [...page.querySelectorAll(query)];
  document.body.textContent = JSON.stringify({
    sections: all('h2').map(heading => heading.id),
    drawn: all('img').map(image => image.naturalWidth > 0),
    names: all('#leaderboard + div td:nth-child(2)').map(cell => cell.textContent),
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    fetched: this.contentWindow.performance.getEntriesByType('resource').length,
    dangling: all('a').filter(link => !page.querySelector(link.getAttribute('href'))).length,
  })"></iframe>
"""


def in_chromium(folder, width):
    found = filter(None, map(shutil.which, ("chromium", "chromium-browser")))
    if not (chromium := next(found, None)):
        pytest.skip("chromium is not on PATH")
    (folder / "probe.html").write_text(PROBE.replace("WIDTH", str(width)))
    flags = """--headless --disable-gpu --disable-quic --no-first-run --disable-sync --dump-dom
        --disable-background-networking --disable-component-update --allow-file-access-from-files
    """.split()  # noqa: SIM905
    flags += ["--host-resolver-rules=MAP * ~NOTFOUND", f"--user-data-dir={folder / f'user{width}'}"]
    flags += ["--no-sandbox"] if os.geteuid() == 0 else []
    command = [chromium, *flags, (folder / "probe.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True).stdout
    return json.loads(html.unescape(re.search("<body>(.*)</body>", dom, re.DOTALL)[1]))
