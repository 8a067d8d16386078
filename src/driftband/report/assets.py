"""The scripts and styles that the page and the report share."""

from importlib.resources import files

STATIC = files(__package__) / "static"


def plotly_script() -> bytes:
    return (files("plotly") / "package_data" / "plotly.min.js").read_bytes()
