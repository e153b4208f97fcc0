"""Blocks of text on the page, and their look."""

from pathlib import Path
from typing import Any

from bokeh import models

STYLESHEET = Path(__file__).with_name("viewer.css").read_text(encoding="utf-8")


def text_block(kind: str, **options: Any) -> Any:
    """Its text is HTML, so a user's words reach it only escaped. Bokeh's own search for formulas is off."""
    options = {"sizing_mode": "stretch_width"} | options
    return models.Div(css_classes=[kind], stylesheets=[STYLESHEET], disable_math=True, **options)
