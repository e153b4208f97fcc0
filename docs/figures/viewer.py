"""Retake viewer.png from a bundled study's cube: python docs/figures/viewer.py results/generalisation.zarr"""

import shutil
import sys
from pathlib import Path

from PIL import Image
from playwright.sync_api import sync_playwright

from lampost_analysis import explore

path = Path(__file__).with_suffix(".png")
viewer = explore(sys.argv[1])
with sync_playwright() as playwright:
    browser = playwright.chromium.launch(executable_path=shutil.which("chromium"))
    page = browser.new_page(viewport={"width": 1240, "height": 750})
    page.goto(f"{viewer.url}?y=test_error&x=depth*n_data/width&by=n_data&sel=depth=32&sel=label_noise=1.5")
    page.wait_for_function("window.Bokeh?.documents[0]?.is_idle")
    page.mouse.move(999, 218)
    page.wait_for_timeout(500)
    page.screenshot(path=path)
Image.open(path).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE, kmeans=2).save(path, optimize=True)
