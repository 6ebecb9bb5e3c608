import gc
import logging
import os
import shutil
import subprocess
import sys

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
# The models are toys, and tests run side by side, so a second thread would only spin while it waits for a core.
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")
os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
os.environ.setdefault("OMP_NUM_THREADS", "1")

import bert_keras  # noqa: F401  # Before TensorFlow, which reads the variables that this sets.

# isort: split
import hypothesis
import pytest
import support
import toys  # noqa: F401

from bert_keras.export.saved_model import fresh_process, verification

gc.set_threshold(50_000)  # Tracing makes millions of objects, which the default would scan again and again.
pytest.register_assert_rewrite("serving_checks", "public_surface")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--relative", help="Run the task contract on this model's tokenizer and architecture.")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["BERT_KERAS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session", autouse=True)
def check_of_exports():
    """A new process for each SavedModel would cost minutes in all, so only the tests that ask for it get one."""
    real, verification._in_fresh_process = verification._in_fresh_process, fresh_process.responses_to
    return real


@pytest.fixture
def exports_checked_in_a_fresh_process(check_of_exports, monkeypatch):
    monkeypatch.setattr(verification, "_in_fresh_process", check_of_exports)


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A model folder with random weights and both pretraining heads."""
    folder = tmp_path_factory.mktemp("toy")
    support.toy_pretrainer().save_pretrained(folder, support.toy_tokenizer())
    return folder


@pytest.fixture(scope="session")
def theirs(tmp_path_factory):
    """The folders that scripts/make_transformers_fixtures.py saved."""
    shutil.unpack_archive(support.FIXTURES / "transformers.tar.xz", folder := tmp_path_factory.mktemp("theirs"))
    return folder


@pytest.fixture
def corpus(tmp_path):
    return support.toy_corpus(tmp_path / "corpus.txt")


@pytest.fixture
def logs(caplog):
    """The package's messages are in `logs.text`."""
    log = logging.getLogger("bert_keras")
    log.addHandler(caplog.handler)
    yield caplog
    log.removeHandler(caplog.handler)


@pytest.fixture(scope="session")
def wheel(tmp_path_factory):
    """Built from a copy of the checkout, which lies beside it."""
    folder = tmp_path_factory.mktemp("wheel")
    ignored = shutil.ignore_patterns(".*", "build", "*.egg-info", "__pycache__", "runs", "serving", "*demo", "tests")
    shutil.copytree(support.ROOT, folder / "source", symlinks=True, ignore=ignored)
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation", "--outdir", folder, folder / "source"]
    subprocess.run(build, check=True, capture_output=True)
    return next(folder.glob("*.whl"))
