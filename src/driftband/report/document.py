"""A backtest as one HTML file that needs no network."""

import base64
import hashlib
import html
import re
from pathlib import Path

import msgspec

from driftband.analysis.comparison import Comparison
from driftband.analysis.simulation import Simulation
from driftband.analysis.summary import Summary
from driftband.report import STATIC, plotly_script
from driftband.report.content import content
from driftband.tables.atomic import replacing

_IMPORT = re.compile(r'^import \{[^}]*\} from "\./(.+)";\n', re.MULTILINE)
_STYLES = ("theme.css", "parts.css", "report.css")


def write_report(path: Path, name: str, result: Simulation, summary: Summary, comparisons: list[Comparison]) -> None:
    """`name` is the report's title, such as the name of the file that was backtested."""
    name = name.encode(errors="replace").decode()  # A file's name need not be Unicode.
    shown = content(name, result, summary, comparisons)
    # A browser hashes a script after it has evened out the line ends.
    plotly = plotly_script().decode().replace("\r\n", "\n")
    script = "".join(_modules("report.js", {}).values())
    text = [*(str(level.sentence) for level in shown.levels), str(summary), *map(str, comparisons)]
    page = _read("report.html").format(
        title=html.escape(name),
        hashes=" ".join(map(_hash, (plotly, script))),
        icon=base64.b64encode(_read("icon.svg").encode()).decode(),
        style="".join(map(_read, _STYLES)),
        text=html.escape("\n\n".join(text)),
        content=msgspec.json.encode(shown).decode().replace("<", "\\u003c"),  # So no text can close the element.
        plotly=plotly,
        script=script,
    )
    with replacing(path) as file:
        file.write(page.encode())


def _modules(name: str, found: dict[str, str]) -> dict[str, str]:
    """A module after all that it imports, written to share one scope: a file on disk cannot import."""
    source = _read(name)
    for imported in _IMPORT.findall(source):
        if imported not in found:
            _modules(imported, found)
    found[name] = re.sub(r"^export ", "", _IMPORT.sub("", source), flags=re.MULTILINE)
    return found


def _read(name: str) -> str:
    return (STATIC / name).read_text(encoding="utf-8")


def _hash(script: str) -> str:
    return f"'sha256-{base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()}'"
