"""Redraw collapse.png from the main study's cube: python docs/figures/collapse.py results/lambda_post.zarr"""

import sys
from pathlib import Path

import matplotlib.pyplot as plt
from PIL import Image

import lampost
from lampost_analysis import STYLE, figures

cube = lampost.open_cube(sys.argv[1])
path = Path(__file__).with_suffix(".png")

plt.style.use(STYLE)
figure, (left, right) = plt.subplots(
    1, 2, figsize=(9.4, 3.7), sharey=True, layout="constrained", width_ratios=(4, 5)
)
figures.collapse_rival(cube, left)
figures.collapse(cube, right)
left.set_title("Exact posteriors of deep linear networks ...", loc="left", fontsize="large")
right.set_title(
    r"... at each $\nu$ fall onto one curve in $\lambda_\mathrm{post}$", loc="left", fontsize="large"
)
right.set(ylabel="", ylim=(0.22, 5.1))
figure.savefig(path, dpi=160)
Image.open(path).convert("RGB").quantize(255, Image.Quantize.MAXCOVERAGE).save(path, optimize=True)
