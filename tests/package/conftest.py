"""These test whichever `tachy` Python imports: that of the build tree, or of a wheel."""

import pytest


def pytest_configure(config):
    config.addinivalue_line("filterwarnings", "ignore:learn.. ended before")


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "-1")
