"""Importing into the working folder."""

import lampost


def imported(source, *arguments, **options):
    return lampost.import_runs(source, *arguments, store="c.zarr", overwrite=True, **options).load()


def from_text(text, *arguments, **options):
    with open("t.csv", "w") as file:
        file.write(text.replace(" ", "\n"))
    return imported("t.csv", *arguments, **options)
