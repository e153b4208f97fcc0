"""Run every bundled study, and write an index page over their reports.

python workflows/all_studies.py [FOLDER] [key=value ...]
"""

import subprocess
import sys
from pathlib import Path

import lampost_analysis

STUDIES = Path(__file__).resolve().parents[1] / "conf" / "study"


def main(arguments: list[str]) -> int:
    overrides = [argument for argument in arguments if "=" in argument]
    folder = Path(next((argument for argument in arguments if "=" not in argument), "results"))
    names = sorted(path.stem for path in STUDIES.glob("*.yaml"))
    unsuccessful = []
    for name in names:
        command = [sys.executable, "-m", "lampost", "run", name, f"store={folder / name}.zarr", *overrides]
        if subprocess.run(command, check=False).returncode:
            unsuccessful.append(name)
    reports = [report for name in names if (report := folder / f"{name}-report").is_dir()]
    print(f"Index: {lampost_analysis.index(reports, folder)}")
    if unsuccessful:
        print(f"Not successful: {', '.join(unsuccessful)}")
    return int(bool(unsuccessful))


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
