"""What a cube says about itself, and models that come from elsewhere."""

import json
import logging
import os
import sys

import lampost
from lampost.execution.progress import Progress
from lampost.plugins.sections import load_sections

GUESS = """
import lampost

def mine(cube):
    yield "A section of my own."

class Guess(lampost.bundled_model("deep_linear")):
    methods = [*lampost.bundled_model("deep_linear").methods, lampost.Method("guess", outputs=["variance_ratio"])]
    sections = [mine]

    def guess(self, cells):
        return {"variance_ratio_guess": 1 / cells["nu"]}  # my conjecture
"""
POINT = {"depth": 0, "n_data": 6, "n_input": 12, "nu": [2, 4]}


def test_variables_and_parameters_say_what_they_are(project, client):
    project.write(methods=["exact", "monte_carlo"], monte_carlo={"samples": 7}, derive={"c": "2 * a"}).sweep(
        client
    )
    cube = project.sweep(client, "methods=[exact]", "monte_carlo.samples=99")
    wanted = {
        "method": "monte_carlo",
        "output": "y",
        "estimates": "y",
        "standard_error": "y_mc_se",
        "samples": 7,
    }
    assert wanted.items() <= cube.y_mc.attrs.items()
    assert cube.y_mc_se.estimates == "" and cube.z.estimates == "z" and "samples" not in cube.z.attrs
    assert [(cube[name].role, cube[name].kind) for name in "anc"] == [
        ("given", "real"),
        ("given", "integer"),
        ("derived", "real"),
    ]


def test_every_study_that_filled_a_cube_is_kept_and_reproduces_it(project, client):
    project.write().sweep(client)
    project.sweep(client, "grid.n=[30]")
    project.sweep(client, "grid.n=[10]")  # adds nothing
    cube = project.sweep(client, "grid.a=[7]", "methods=[monte_carlo]")
    studies = json.loads(cube.studies)
    assert len(studies) == 3
    for study in studies:
        again = lampost.sweep(study | {"store": "again.zarr"}, client=client)
    assert again.load().equals(cube)
    cube = project.sweep(client, "methods=[monte_carlo]", "monte_carlo.seed=1", "overwrite=true")
    assert [study["monte_carlo"]["seed"] for study in json.loads(cube.studies)] == [0, 0, 1]


def test_the_source_travels_unless_turned_off_and_no_path_does(project, client):
    project.write(GUESS, "Guess", grid=POINT, methods=["exact", "guess"])
    project.model.write_text(GUESS)
    cube = project.sweep(client, f"model={project.model}:Guess")
    assert json.loads(cube.sources) == {"toy.py": GUESS}
    stored = [path.read_bytes() for path in project.store.rglob("*.json")]
    assert not any(project.folder.parent.name.encode() in text for text in stored)
    project.sweep(client, "keep_source=false")
    assert not any(b"my conjecture" in path.read_bytes() for path in project.store.rglob("*.json"))


def test_verify_finds_the_file_from_anywhere_and_does_without_it(project, client, cli, monkeypatch):
    project.write(GUESS, "Guess", grid=POINT, methods=["exact", "guess"]).sweep(client)
    monkeypatch.chdir("/")
    assert "2 exact (with mpmath), 2 guess: all agree" in cli("verify", project.store)[1]
    project.model.unlink()
    status, out, _ = cli("verify", project.store)
    assert status == 0 and "No cells of guess" in out and "2 exact (with mpmath): all agree" in out


def test_sections_are_inherited_and_only_trusted_ones_load(project, client):
    cube = project.write(GUESS, "Guess", grid=POINT).sweep(client)
    (parents, own), reasons = load_sections(cube.attrs, str(project.store))
    assert parents.__name__.endswith("deep_linear") and own.__name__ == "mine" and not reasons
    foreign = cube.attrs | {"sections": json.dumps(["this:s", "toy.py:absent"])}
    assert load_sections(foreign, str(project.store))[0] == [] and "this" not in sys.modules
    project.model.write_text("open('ran', 'w')")
    found, reasons = load_sections(cube.attrs, str(project.store))
    assert found == [parents] and "was not run" in reasons[0] and not os.path.exists("ran")


def test_a_sweep_leaves_the_process_as_it_was(project, monkeypatch):
    def settings():
        return logging.root.manager.disable, logging.root.level

    import lampost.execution.worker  # noqa: F401  threadpoolctl sets a variable of its own on import

    during, environment = [], dict(os.environ)
    monkeypatch.setattr(Progress, "__enter__", lambda self: during.append(settings()) or self)
    project.write().sweep(None)
    assert during == [settings()] == [(0, logging.WARNING)] and dict(os.environ) == environment
