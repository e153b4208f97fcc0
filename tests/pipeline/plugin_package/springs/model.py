import lampost


class Spring(lampost.Model):
    """Hooke's law."""

    parameters = (lampost.Parameter("stretch"), lampost.Parameter("stiffness", positive=True))
    outputs = (lampost.Output("energy"),)
    sections = ("springs.report:quadratic",)

    def exact(self, cells):
        return {"energy": cells["stiffness"] * cells["stretch"] ** 2 / 2}
