"""Interruptions, concurrent fits, read-only installs and global state."""

import json
import os
import pty
import select
import shutil
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pandas as pd
import pytest

import bayes_ladder as bl

DATA = Path(__file__).parents[1] / "data"
PRELUDE = (
    f"import bayes_ladder as bl, pandas as pd; d = pd.read_csv({str(DATA / 'dyestuff.csv')!r})\n"
)
ENDLESS = (
    PRELUDE + "bl.fit(bl.normal_normal('Yield', 'Batch'), d, 5, draws=2_000_000); print('finished')"
)


def test_progress_shows_on_a_terminal_and_ctrl_c_stops_the_sampler():
    ours, theirs = pty.openpty()
    child = subprocess.Popen(
        [sys.executable, "-c", ENDLESS],
        stdout=subprocess.PIPE,
        stderr=theirs,
        env=os.environ | {"TERM": "xterm"},
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    os.close(theirs)
    shown, sent = b"", False
    try:
        while select.select([ours], [], [], 120)[0]:
            try:
                shown += os.read(ours, 4096)
            except OSError:
                break
            if shown.count(b"Sampling") > 3 and not sent:
                child.send_signal(signal.SIGINT)
                sent = True
        assert child.communicate(timeout=60)[0] == b""
    finally:
        child.kill()
        os.close(ours)
    assert sent
    assert b"KeyboardInterrupt" in shown


def test_a_climb_is_silent_in_a_pipe_and_changes_no_global_setting():
    code = """
import logging, warnings, arviz, matplotlib, numba, numpy, nutpie, pymc, pytensor, scipy.stats
import better_optimize, pytensor.link.numba.dispatch, threadpoolctl
pymc.find_MAP, pymc.LKJCorr

def state():
    loggers = map(logging.getLogger, ("", "pymc", "pytensor"))
    return [
        [(logger.level, list(logger.handlers)) for logger in loggers],
        [pool["num_threads"] for pool in threadpoolctl.threadpool_info()],
        [getattr(pytensor.config, key) for key in ("mode", "floatX", "linker", "optimizer")],
        list(warnings.filters),
        numpy.geterr(),
        numpy.get_printoptions(),
        numpy.random.get_state()[1].tolist(),
        dict.copy(matplotlib.rcParams),
    ]

before = state()
ladder = bl.climb(bl.formula("Yield ~ (1 | Batch)"), d, seed=1)
repr(ladder), ladder[5].idata, ladder[3].predict(d)
assert before == state(), [a == b for a, b in zip(before, state())]
"""
    done = subprocess.run([sys.executable, "-c", PRELUDE + code], capture_output=True, text=True)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "")


def test_fits_in_threads_give_the_answers_that_they_give_alone(data):
    jobs = [
        (bl.formula("Reaction ~ Days + (Days | Subject)"), data("sleepstudy"), 3),
        (bl.formula("y ~ lbase + (1 | subject)", "negative_binomial"), data("epil"), 2),
        (bl.beta_binomial("hits", "at_bats", "player"), data("efron_morris"), 5),
        (bl.normal_normal("Yield", "Batch"), data("dyestuff"), 5),
        (bl.gamma_poisson("incidents", "service", "type"), data("ships"), 4),
    ]

    def run(job):
        return bl.fit(*job, seed=1, chains=2).summary()

    with ThreadPoolExecutor(5) as pool:
        together = list(pool.map(run, jobs))
    for job, found in zip(jobs, together):
        pd.testing.assert_frame_equal(found, run(job))


def test_processes_share_a_cold_cache_beside_a_read_only_install(tmp_path):
    """A file where each cache folder would be stops even root from writing there."""
    shutil.copytree(
        Path(bl.__file__).parent,
        tmp_path / "bayes_ladder",
        ignore=shutil.ignore_patterns("__pycache__"),
    )
    for folder in {path.parent for path in tmp_path.rglob("*.py")}:
        (folder / "__pycache__").touch()
    code = PRELUDE + "fit = bl.fit(bl.formula('Yield ~ (1 | Batch)'), d, 3)\n"
    code += "import json; print(json.dumps([bl.__file__, fit.log_evidence]))"
    homes = [
        tmp_path / "home",
        tmp_path / "home",
        tmp_path / "bayes_ladder" / "errors.py",
    ]  # the last cannot be written either
    environment = {key: value for key, value in os.environ.items() if key != "NUMBA_CACHE_DIR"}
    children = [
        subprocess.Popen(
            [sys.executable, "-c", code],
            cwd=tmp_path,
            stdout=subprocess.PIPE,
            env=environment | {"XDG_CACHE_HOME": str(home)},
        )
        for home in homes
    ]
    for child in children:
        path, evidence = json.loads(child.communicate()[0])
        assert Path(path).is_relative_to(tmp_path)
        assert evidence == pytest.approx(-163.6635299406)  # lme4
