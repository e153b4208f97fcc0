"""Ridge regression and linear random features on Gaussian data with any spectrum, reached through `power_law`.

The theory is that of Atanasov, Zavatone-Veth and Pehlevan, Scaling and renormalization in high-dimensional
regression, arXiv:2405.00592.
"""
