import os
import platform
import subprocess
import sys

import pytest

CALLEE = "from lampost.theory.compile import inner\n@inner\ndef value():\n    return {}\n"
CALLER = """
from callee import value
from lampost.theory.compile import compiled
@compiled
def twice():
    return 2 * value()
print(twice(), sum(twice.stats.cache_hits.values()))
"""


def run(folder, value, **variables):
    (folder / "callee.py").write_text(CALLEE.format(value))
    if not (folder / "caller.py").exists():
        (folder / "caller.py").write_text(CALLER)
    environment = {name: text for name, text in os.environ.items() if name != "NUMBA_CACHE_DIR"} | variables
    return subprocess.check_output(
        [sys.executable, "-B", "caller.py"], cwd=folder, env=environment, text=True
    ).split()


@pytest.mark.slow
def test_the_cache_is_used_until_a_callee_in_another_file_changes(tmp_path):
    assert [run(tmp_path, value) for value in (1, 1, 4)] == [["2", "0"], ["2", "1"], ["8", "0"]]


@pytest.mark.slow
@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_cut_cache_file_is_replaced(tmp_path, suffix):
    run(tmp_path, 1)
    (path,) = tmp_path.glob(f"__pycache__/*.{suffix}")
    path.write_bytes(path.read_bytes()[:40])
    assert [run(tmp_path, 1), run(tmp_path, 1)] == [["2", "0"], ["2", "1"]]


def test_it_runs_with_nowhere_to_write(tmp_path):
    blocked = tmp_path / "__pycache__"
    blocked.touch()  # a file where a folder is wanted stops root too
    assert run(tmp_path, 1, HOME=str(blocked), XDG_CACHE_HOME=str(blocked)) == ["2", "0"]


@pytest.mark.slow
def test_of_processes_that_start_together_one_compiles(tmp_path):
    (tmp_path / "callee.py").write_text(CALLEE.format(1))
    meeting = (
        "import glob, os, time\n"
        "open(f'{os.getpid()}.here', 'w').close()\n"
        "while len(glob.glob('*.here')) < 3:\n    time.sleep(0.01)\n"
    )
    (tmp_path / "caller.py").write_text(CALLER.replace("print(", meeting + "print("))
    environment = os.environ | {"NUMBA_CACHE_DIR": str(tmp_path / "shared")}
    command = [sys.executable, "-B", "caller.py"]
    started = [
        subprocess.Popen(command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, text=True)
        for _ in range(3)
    ]
    assert sorted(each.communicate()[0].split() for each in started) == [["2", "0"], ["2", "1"], ["2", "1"]]


@pytest.mark.slow
def test_loops_use_the_whole_of_avx_512_on_intel(tmp_path):
    if platform.machine() != "x86_64":
        pytest.skip("the compiler is asked for x86 code")
    source = (
        "from lampost.theory.compile import compiled\n"
        "@compiled\n"
        "def square(values):\n    for i in range(len(values)):\n        values[i] *= values[i]\n"
        "square.compile('(float64[::1],)')\n"
        "print('zmm' in square.inspect_asm(square.signatures[0]))\n"
    )
    (tmp_path / "caller.py").write_text(source)
    # The code is only compiled, so any x86 processor will do.
    assert run(tmp_path, 1, NUMBA_CPU_NAME="icelake-server", NUMBA_CPU_FEATURES="") == ["True"]
