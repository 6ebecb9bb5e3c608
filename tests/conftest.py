import os

os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "2")
os.environ.setdefault("TF_NUM_INTRAOP_THREADS", "1")  # The models are toys, and tests run side by side.

import hypothesis
import pytest
import support

from bert_keras.reporting import log

pytest.register_assert_rewrite("serving_checks", "public_surface")
hypothesis.settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=100, database=None)
hypothesis.settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption("--relative", help="Run the task contract on this hub model's tokenizer and architecture.")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    os.environ["BERT_KERAS_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(scope="session")
def toy(tmp_path_factory):
    """A model folder with random weights and both pretraining heads."""
    folder = tmp_path_factory.mktemp("toy")
    support.toy_pretrainer().save_pretrained(folder, support.toy_tokenizer())
    return folder


@pytest.fixture
def corpus(tmp_path):
    return support.toy_corpus(tmp_path / "corpus.txt")


@pytest.fixture
def said(caplog):
    """What was said aloud is in `said.text`."""
    log.addHandler(caplog.handler)
    yield caplog
    log.removeHandler(caplog.handler)
