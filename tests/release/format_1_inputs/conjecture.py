"""A user's file: a conjecture beside the bundled methods, and a plain function."""

import lampost

DeepLinear = lampost.bundled_model("deep_linear")


class Guess(DeepLinear):
    methods = (*DeepLinear.methods, lampost.Method("guess", outputs=["variance_ratio"]))

    def guess(self, cells):
        return {"variance_ratio_guess": cells["nu"] ** (-1 / (1 + cells["lambda_post"]))}


@lampost.model(outputs=["y"])
def product(a: int, b: float, word: str = "x", clip: float | None = None):
    return {"y": a * b + len(word)}
