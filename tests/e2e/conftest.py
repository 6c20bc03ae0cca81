import pytest
from harness import Launcher


@pytest.fixture
def launch(tmp_path):
    """Every test that uses this also checks that no process outlives its jobs."""
    launcher = Launcher(tmp_path)
    yield launcher
    left = launcher.close()
    assert not left, f"processes outlived the test: {left}"
