"""Reports for CI, read back by independent parsers."""

import json
import signal
import xml.etree.ElementTree as xml

import pytest

from scripts import rank_script

REPORTS = ["--report", "r.json", "--junit", "r.xml"]

HOSTILE = r"""
meet()
if rank == 1:
    os.write(2, b'\x00\xff\x1b[2J]]></failure><x a="&\n::add-mask::x\n````\n100%\r\n')
    raise ValueError('<b>"quoted" & \x1b[31m 5%0A')
forever()
"""


def read_back(launch):
    suite = xml.parse(launch.folder / "r.xml").getroot().find("testsuite")
    assert int(suite.get("tests")) == len(suite.findall("testcase"))
    assert int(suite.get("failures")) == len(suite.findall("testcase/failure"))
    assert not list(launch.folder.glob(".launch-*"))
    return json.loads((launch.folder / "r.json").read_text()), suite


def test_a_success_after_a_restart(launch):
    script = rank_script(
        launch, "hoard = b'x' * (50 << 20); meet(); sys.exit(rank == 1 and not attempt)"
    )
    launch.run("-n", 2, "--max-restarts", 1, *REPORTS, script, env={"SECRET": "hunter2"})
    report, suite = read_back(launch)
    assert (report["version"], report["exit_code"], report["restarts"], report["root_cause"]) == (
        1,
        0,
        1,
        None,
    )
    first, second = report["attempts"]
    assert first["root_cause"]["rank"] == 1
    for rank in second["ranks"]:
        assert rank["status"] == 0 and rank["started_at"] < rank["ended_at"]
        assert rank["peak_memory_bytes"] > 50 << 20
    assert (suite.get("tests"), suite.get("failures")) == ("2", "0")
    assert "hunter2" not in json.dumps(report) + xml.tostring(suite, encoding="unicode")


def test_what_ranks_print_stays_text(launch):
    summary = launch.write("earlier step\n", "summary.md")
    env = {"GITHUB_ACTIONS": "true", "GITHUB_STEP_SUMMARY": summary}
    job = launch.run(
        "-n",
        2,
        "--local-ranks-filter",
        0,
        *REPORTS,
        rank_script(launch, HOSTILE),
        env=env,
        status=1,
    )
    report, suite = read_back(launch)
    assert report["root_cause"]["message"] == 'ValueError: <b>"quoted" &  5%0A'
    failure = suite.find("testcase[@name='rank 1']/failure")
    assert failure.text == report["root_cause"]["detail"] and "</failure>" in failure.text
    (annotation,) = job.out.splitlines()
    assert (
        annotation.startswith("::error title=launch exited 1::rank 1 on") and "5%250A" in annotation
    )
    lines = summary.read_text().strip().splitlines()
    assert lines[0] == "earlier step" and lines[3] == "`````text" and lines[-1] == "`````"
    assert "\x1b" not in job.out + job.err + summary.read_text()


@pytest.mark.parametrize(
    ("args", "status", "reason"),
    [
        (["--timeout", 0.1, "sleep", 1000], 124, "timeout"),
        (["missing.py"], 127, "launcher_error"),
        (["--payload", "a=missing", "true"], 2, "launcher_error"),
        (["--health-check", "false", "true"], 125, "launcher_error"),
        (["sh", "-c", "kill -TERM $PPID; sleep 1000"], 128 + signal.SIGTERM, "stopped"),
    ],
)
def test_reports_are_written_on_every_way_out(launch, args, status, reason):
    launch.run(*REPORTS, *args, status=status)
    report, suite = read_back(launch)
    assert (report["exit_code"], report["root_cause"]["reason"]) == (status, reason)
    assert suite.find("testcase/failure").get("type") == reason


def test_a_restart_that_never_began_is_not_counted(launch):
    job = launch.start("--max-restarts", 100, *REPORTS, "sh", "-c", "exit 9")
    job.wait_for("restart 5 of 100").signal(signal.SIGTERM).wait(143)
    report, _ = read_back(launch)
    assert report["restarts"] == len(report["attempts"]) - 1


def test_a_report_that_is_lost_fails_the_job(launch):
    (launch.folder / "out").mkdir()
    assert "out/r.json" in launch.run("--report", "out/r.json", "rmdir", "out", status=125).err
