"""The textbook forms of the kernel equations, solved by other means than lampost's."""

import mpmath as mp
import numpy as np

from lampost.theory.kernels import activation_constants


def random_setting(rng, decades):
    """Parameters of an error model. Half lie on or beside an interpolation threshold."""
    phi, psi = 10 ** rng.uniform(-decades, decades, 2)
    nudge = 1 + rng.choice([0, -1, 1]) * 10 ** rng.uniform(-4 * decades, -1)
    phi, psi = [(nudge, psi), (phi, phi * nudge), (phi, nudge), (1.0, nudge), *4 * [(phi, psi)]][
        rng.integers(8)
    ]
    return {
        "kernel": str(rng.choice(["linear", "second_layer", "second_layer", "first_layer", "ntk", "ntk"])),
        "activation": str(rng.choice(["identity", "relu", "abs", "erf", "tanh"])),
        "teacher": str(rng.choice(["none", "identity", "relu", "tanh"])),
        "phi": phi,
        "psi": psi,
        "input_scale": rng.choice([0.1, 1.0, 5.0]),
        "readout_std": 10 ** rng.uniform(-decades, 1),
        "centred": bool(rng.integers(2)),
        "label_noise": rng.choice([0.0, 0.3]),
    }


def as_arrays(settings):
    return {name: np.array([setting[name] for setting in settings]) for name in settings[0]}


class Equations:
    """Theta = c + a S + b F^T F / n1, with numbers of type `number`."""

    def __init__(self, setting, number=float):
        kernel = setting["kernel"]
        f = activation_constants(setting["activation"], setting["input_scale"])
        teacher = (0, 0, 0) if setting["teacher"] == "none" else activation_constants(setting["teacher"])
        self.zeta, self.beta, self.phi = number(f.zeta), number(f.beta), number(setting["phi"])
        self.r, s2 = number(setting["psi"]) / self.phi, number(setting["readout_std"]) ** 2
        trains_first = kernel in ("first_layer", "ntk")
        self.a = s2 * self.zeta if trains_first else number(int(kernel == "linear"))
        self.b, self.c = int(kernel in ("second_layer", "ntk")), s2 * f.beta_prime * trains_first
        self.noise = number(setting["label_noise"])
        self.sig, self.noi = number(teacher[1]), number(teacher[2]) + self.noise
        self.nu = 0 if setting["centred"] or kernel == "linear" else s2

    def pair(self, one, two):
        (e1, x1, delta1), (e2, x2, delta2) = one, two
        j0 = 1 / (1 - self.phi * (1 - e1) * (1 - e2))
        j1 = e1 * e2 * j0
        j2 = e1 * e2 * (j1 + 1 / self.phi)
        b0, b1, rx = self.beta * j0 + self.zeta * j1, self.beta * j1 + self.zeta * j2, self.r * x1 * x2
        d = 1 - rx * (self.beta * b0 + self.zeta * b1)
        noisy = self.noi * (j0 + rx * b0**2 / d) + self.sig * (j1 + rx * b0 * b1 / d)
        return noisy + self.nu * delta1 * delta2 * b0 / d

    def follow(self, z):
        """tau, e and delta at Im z > 0, by Newton's method on all three equations, from far above."""
        a, b, c, beta, zeta, phi, r = self.a, self.b, self.c, self.beta, self.zeta, self.phi, self.r
        height = 100 * (np.abs(z) + (a + b * (beta + zeta) + c) * (1 + 1 / phi) * (1 + r) + 1)
        tau, e, delta = -1 / (z.real + 1j * height), np.ones_like(z), np.ones_like(z)
        while (height > z.imag).any():
            height = np.maximum(height / 2, z.imag)
            for _ in range(5):
                u, v = c - z.real - 1j * height + b * beta * delta, a + b * zeta * delta
                mixed = b * r * tau * delta * (beta + zeta * e)
                sides = np.array([tau * (u + v * e), e * (1 + v * tau / phi), delta + mixed])
                jacobian = [
                    [sides[0], tau * v * e, b * tau * delta * (beta + zeta * e)],
                    [e * v * tau / phi, sides[1], b * e * zeta * delta * tau / phi],
                    [mixed, b * r * tau * delta * zeta * e, sides[2]],
                ]
                step = np.linalg.solve(np.moveaxis(jacobian, 2, 0), (1 - sides).T[..., None])[..., 0].T
                tau, e, delta = tau * (1 + step[0]), e * (1 + step[1]), delta * (1 + step[2])
        return tau, e, delta


def ridge_in_mpmath(setting, gamma):
    """Both errors, with so many digits that no cancellation matters."""
    with mp.workdps(60 - 3 * int(mp.log10(min(gamma, 1)))):
        q, gamma = Equations(setting, mp.mpf), mp.mpf(gamma)

        def solve(delta):
            u, v = gamma + q.c + q.b * q.beta * delta, q.a + q.b * q.zeta * delta
            middle = u + v - v / q.phi
            tau = 2 / (middle + mp.sqrt(middle**2 + 4 * u * v / q.phi))
            return tau, 1 / (1 + v * tau / q.phi)

        def defect(delta):
            tau, e = solve(delta)
            return delta * (1 + q.b * q.r * tau * (q.beta + q.zeta * e)) - 1

        low, high = mp.mpf(10) ** -150, mp.mpf(2)
        for _ in range(25):
            middle = mp.sqrt(low * high)
            low, high = (low, middle) if defect(middle) > 0 else (middle, high)
        delta = mp.findroot(defect, (low, high), solver="anderson", verify=False, maxsteps=40)
        tau, e = solve(delta)
        product = q.pair(*2 * [(e, q.b * delta * tau, delta)])
        return float((gamma * tau) ** 2 * product), float(product - q.noise)


def resolvent_in_mpmath(q, z):
    """tau, e and delta at Im z > 0, followed down from far above. One root has Im tau > 0 >= Im delta."""

    def solve(delta, z):
        u, v = q.c - z + q.b * q.beta * delta, q.a + q.b * q.zeta * delta
        middle = u + v - v / q.phi
        root = mp.sqrt(middle**2 + 4 * u * v / q.phi)
        taus = [2 / (middle + sign * root) for sign in (1, -1) if middle + sign * root]
        tau = min(taus, key=lambda tau: abs(1 - 1 / (1 + v * tau / q.phi))) if v else 1 / u
        e = 1 / (1 + v * tau / q.phi)
        return tau, e, delta * (1 + q.b * q.r * tau * (q.beta + q.zeta * e)) - 1

    def newton(delta, z, tolerance):
        for _ in range(12):
            defect, nudge = solve(delta, z)[2], mp.sqrt(mp.eps)
            step = defect * nudge / (solve(delta * (1 + nudge), z)[2] - defect)
            delta *= 1 - step
            if delta.imag >= 0 or abs(step) > 1:
                return None
            if abs(step * delta) < -tolerance * delta.imag:
                return delta
        return None

    height, delta, ratio = 100 * (abs(z) + (q.a + q.beta + q.zeta) * (1 + 1 / q.phi) * (1 + q.r)), 1, 0.1
    while q.b and height > z.imag:
        lower = max(height * ratio, z.imag)
        if found := newton(delta, mp.mpc(z.real, lower), 1e-30 if lower == z.imag else 1e-3):
            delta, height, ratio = found, lower, max(ratio**2, 1e-8)
        else:
            ratio = ratio**0.5
            assert ratio < 0.9999
    tau, e, _ = solve(delta, z)
    assert tau.imag > 0
    return tau, e, mp.mpc(delta)


def spectrum_in_mpmath(setting, eigenvalue):
    """The density and the cumulative distribution, from the phase of det(Theta - z) as it first comes out."""
    with mp.workdps(250):
        q = Equations(setting, mp.mpf)
        z = q.c + (mp.mpf(eigenvalue) - q.c) + 1e-50j * abs(mp.mpf(eigenvalue) - q.c)
        tau, e, delta = resolvent_in_mpmath(q, z)
        phase = (1 - q.phi) * mp.arg(tau) + q.phi * mp.arg(tau * e)
        phase -= ((q.c + q.b * q.beta * delta - z) * tau).imag + (delta.imag - mp.arg(delta)) / q.r
        return float(tau.imag / mp.pi), float(phase / mp.pi)


def descent_on_a_diamond(setting, gamma, learning_rate, steps):
    """Both errors from Gauss-Legendre panels on a diamond round the whole spectrum, atom and all."""
    q, horizon = Equations(setting), max(steps, 4)
    nodes, weights = np.polynomial.legendre.leggauss(16)
    cuts = np.concatenate([[0], 2.0 ** np.arange(-np.ceil(np.log2(horizon)) - 1, 1)])
    fraction = (cuts[:-1, None] + np.diff(cuts)[:, None] * (nodes + 1) / 2).ravel()
    length = (np.diff(cuts)[:, None] * weights / 2).ravel()
    left, top, right = learning_rate * gamma - 1 / horizon, 1 + 0.5j, 2 + 1 / horizon
    s = np.concatenate([right + (top - right) * fraction, left + (top - left) * fraction])
    ds = np.concatenate([(top - right) * length, (left - top) * length])
    z = s / (2 * learning_rate) - gamma
    tau, e, delta = q.follow(z)
    z, s, tau, e, delta = (np.concatenate([each, each.conj()]) for each in (z, s, tau, e, delta))
    measure = np.concatenate([ds, -ds.conj()]) / (4j * np.pi * learning_rate)
    gain = (1 - (1 - s) ** steps) / (z + gamma)
    labels = tau * (q.noi + q.sig * e + q.nu * delta * (q.beta + q.zeta * e))
    h = np.append(-gain * measure, 1)
    states = np.append(e, 1), np.append(q.b * delta * tau, 0), np.append(delta, 1)
    test = h @ q.pair([each[:, None] for each in states], states) @ h - q.noise
    return -np.sum((1 - z * gain) ** 2 * labels * measure).real, test.real
