from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

pytest.register_assert_rewrite("tests.support")
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=25,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    # Resolved, as some tests change the directory.
    parser.addoption("--models", type=lambda text: Path(text).resolve(), help="a folder of models")


def pytest_generate_tests(metafunc):
    """A test that takes `model_path` runs on every .tflite file of the corpus."""
    if "model_path" in metafunc.fixturenames:
        folder = metafunc.config.getoption("models")
        paths = sorted(folder.glob("*.tflite")) if folder else []
        absent = pytest.param(
            None, marks=pytest.mark.skip(reason="no corpus: pass --models=FOLDER")
        )
        metafunc.parametrize("model_path", paths or [absent], ids=lambda path: path and path.stem)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if {"model_path", "corpus"} & set(item.fixturenames):
            item.add_marker(pytest.mark.corpus)


@pytest.fixture(scope="session")
def corpus(request):
    """Gives the path of a real model by the start of its name."""
    folder = request.config.getoption("models")

    def find(prefix):
        paths = sorted(folder.glob(prefix + "*")) if folder else []
        return (
            paths[0] if paths else pytest.skip(f"no {prefix} in the corpus: pass --models=FOLDER")
        )

    return find


@pytest.fixture
def here(tmp_path, monkeypatch):
    """An empty working directory."""
    monkeypatch.chdir(tmp_path)
    return tmp_path
