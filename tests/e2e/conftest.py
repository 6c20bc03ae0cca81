import resource
import signal

import pytest
from harness import Launcher, require


def pytest_configure():
    # A shell's `&` and nohup start us with signals ignored, and launch would leave them so.
    for name in ["SIGHUP", "SIGINT", "SIGQUIT", "SIGTERM", "SIGTSTP", "SIGUSR1", "SIGUSR2"]:
        if signal.getsignal(signal.Signals[name]) == signal.SIG_IGN:
            signal.signal(signal.Signals[name], signal.SIG_DFL)


@pytest.fixture
def launch(tmp_path):
    """Every test that uses this also checks that no process outlives its jobs."""
    launcher = Launcher(tmp_path)
    yield launcher
    left = launcher.close()
    assert not left, f"processes outlived the test: {left}"


@pytest.fixture
def many_descriptors():
    """For a test that itself opens nearly a thousand."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    require(hard >= 1024, "needs 1,024 open files")
    resource.setrlimit(resource.RLIMIT_NOFILE, (max(soft, 1024), hard))
    yield
    resource.setrlimit(resource.RLIMIT_NOFILE, (soft, hard))
