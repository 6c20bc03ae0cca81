"""The rule of kept state while nodes come and go. scripts/chaos runs many more random faults."""

import base64
import os
import random
import re
import signal

import multinode
import pytest
import ranklaunch
from cgroups import entering, memory_cgroup
from harness import require, wait_until
from keeping import COUNTER, ENV, OPTIONS, copied_steps, counter, hold_at, saved_steps, starts
from multinode import kill_node
from rigs import etcd as etcd_rig

hosts = multinode.hosts  # fixtures
nodes = multinode.nodes

AT_ONCE = "last_call_timeout=0"
WAITING = "was kept by 2 ranks"
FAULTS = int(os.environ.get("LAUNCH_CHAOS_ROUNDS", "40"))


def pair(nodes, nnodes, *args, **options):
    """Two nodes, whose step 4 has been copied."""
    hold_at(nodes.launch, 4)
    first = counter(nodes, nnodes, *args, **options).wait_for("coordinating")
    second = counter(nodes, nnodes, *args, **options)
    first.wait_for("step 4 is copied")
    return first, second


def test_an_elastic_job_waits_for_a_world_that_its_state_fits(nodes):
    first, second = pair(nodes, "1:2", "--keep-dir", "kept")
    kill_node(second)
    first.wait_for(WAITING)
    wait_until(lambda: len(list(nodes.folder.glob("kept/step-4_*/rank-?.state"))) == 2)
    third = counter(nodes, "1:2", "--keep-dir", "kept").wait_for("rank 1 of 2 has 4")
    nodes.finish(first, third)
    assert "of 1 has" not in first.out


def test_once_that_wait_is_over_it_saves_and_ends_without_a_restart(nodes):
    first, second = pair(nodes, "1:2", "--keep-dir", "kept", conf="replace_timeout=0.2")
    kill_node(second)
    first.wait(1)
    assert "StateUnavailable: step 4 was kept by 2 ranks, and this world has 1" in first.err
    assert len(starts(first)) == 1 and "restart 1 of" not in first.err
    assert len(list(nodes.folder.glob("kept/step-4_*/rank-?.state"))) == 2

    # The next job begins with one node too, and only then learns what it needs.
    first = counter(nodes, "1:2", "--keep-dir", "kept", conf=AT_ONCE).wait_for(WAITING)
    second = counter(nodes, "1:2", "--keep-dir", "kept", conf=AT_ONCE)
    nodes.finish(first, second.wait_for("rank 1 of 2 has 4"))


def test_nodes_that_it_has_waited_for_supply_their_saves_under_other_ranks(nodes):
    hold_at(nodes.launch, 1)
    jobs = [counter(nodes, 3, "--keep-dir", "a").wait_for("coordinating")]
    jobs += [
        counter(nodes, 3, "--keep-dir", name, "--node-rank", at)
        for at, name in [(1, "b"), (2, "c")]
    ]
    wait_until(lambda: len(list(nodes.folder.glob("[abc]/step-1_*/rank-?.state"))) == 3)
    nodes.finish(*jobs)
    (nodes.folder / "done").unlink()

    jobs = [counter(nodes, "1:3", "--keep-dir", "a", conf=AT_ONCE).wait_for("waiting up to")]
    for at, name in (1, "c"), (2, "b"):
        jobs.append(counter(nodes, "1:3", "--keep-dir", name, "--node-rank", at, conf=AT_ONCE))
    nodes.finish(*[job.wait_for("of 3 has 1") for job in jobs])


def test_a_replicated_state_is_saved_in_each_folder(nodes):
    hold_at(nodes.launch, 4)
    jobs = [counter(nodes, 3, "--keep-dir", "a", words=["replicated"]).wait_for("coordinating")]
    jobs += [counter(nodes, 3, "--keep-dir", name, words=["replicated"]) for name in "ab"]
    nodes.finish(*[job.wait_for("kept 4.") for job in jobs])
    assert [ranklaunch.read_kept(nodes.folder / name)[0] for name in "ab"] == [4, 4]


def test_a_newcomer_that_would_spoil_the_fit_stays_a_spare(nodes):
    first, second = pair(nodes, "2:3", conf=AT_ONCE)
    spare = counter(nodes, "2:3", conf=AT_ONCE).wait_for("waiting as a spare")
    os.kill(starts(second)[0][2], signal.SIGKILL)
    first.wait_for("rank 0 of 2 has 4")
    kill_node(second)
    nodes.finish(first, spare.wait_for("rank 1 of 2 has 4"))


def test_a_node_that_joins_is_given_a_replicated_state(nodes):
    hold_at(nodes.launch, 7)
    options = {"conf": AT_ONCE, "words": ["replicated"]}
    first = counter(nodes, "1:2", **options).wait_for("kept 7.")
    nodes.finish(first, counter(nodes, "1:2", **options).wait_for("rank 1 of 2 has 7"))


@pytest.mark.parametrize("lasts", [False, True], ids=["for a while", "for good"])
def test_a_fetch_that_fails_costs_no_state(nodes, hosts, lasts):
    hold_at(nodes.launch, 7)
    env = {**ENV, "LAUNCH_KEEP_TIMEOUT": 1 if lasts else "1h"}
    options = {"conf": AT_ONCE, "words": ["replicated"], "host": "node0", "env": env}
    first = counter(nodes, "1:2", on=hosts[0], **options).wait_for("kept 7.")
    hosts[0].shell(
        "nft 'add table ip wall; add chain ip wall in { type filter hook input priority 0; }; "
        f"add rule ip wall in tcp dport != {nodes.port} tcp flags syn reject with tcp reset'"
    )
    second = counter(nodes, "1:2", on=hosts[1], **options)
    if lasts:
        assert "step 7 cannot be fetched from node0" in second.wait(125).err
        return nodes.finish(first.wait_for("rank 0 of 1 has 7"))
    first.wait_for("step 7 cannot be fetched from node0")
    hosts[0].shell("nft delete table ip wall")
    nodes.finish(first, second.wait_for("rank 1 of 2 has 7"))


def test_a_newcomers_folder_of_another_run_is_neither_used_nor_touched(nodes, launch):
    hold_at(launch, 2)
    script = launch.write(COUNTER)
    other = launch.start("--keep-dir", "theirs", "--name", "other", script, "replicated", env=ENV)
    other.wait_for("kept 2.").signal(signal.SIGTERM).wait(143)
    before = {path: path.read_bytes() for path in launch.folder.glob("theirs/**/*.*")}

    hold_at(launch, 7)
    options = {"conf": AT_ONCE, "words": ["replicated"]}
    first = counter(nodes, "1:2", "--keep-dir", "ours", **options).wait_for("kept 7.")
    second = counter(nodes, "1:2", "--keep-dir", "theirs", **options)
    second.wait_for("rank 1 of 2 has 7")
    launch.write("", "done")
    assert "it belongs to the run other" in second.wait(125).err
    first.wait(0)
    assert before == {path: path.read_bytes() for path in launch.folder.glob("theirs/**/*.*")}


def test_a_state_that_went_with_its_node_ends_the_job(nodes):
    hold_at(nodes.launch, 4)
    first = counter(nodes, 2, "--keep-copies", 0).wait_for("coordinating")
    second = counter(nodes, 2, "--keep-copies", 0).wait_for("kept 4.")
    kill_node(second)
    spare = counter(nodes, 2, "--keep-copies", 0)
    assert "the state of rank 1 is missing" in first.wait(1).err
    assert not starts(spare.wait(1))


def stored_record(etcd):
    found = (etcd.ctl("get", "/launch/kept/record") or {}).get("kvs", [])
    return base64.b64decode(found[0]["value"]) if found else b""


def test_under_etcd_a_job_knows_of_its_state_when_all_its_nodes_are_lost(launch, hosts):
    require(not etcd_rig.obstacle(), etcd_rig.obstacle())
    hold_at(launch, 5)
    with etcd_rig.Etcd(launch.folder, hosts.switch, members=1) as etcd:
        where = ["--rdzv-backend", "etcd", "--rdzv-endpoint", etcd.endpoints, "--rdzv-id", "kept"]
        conf = ["--rdzv-conf", f"{AT_ONCE},{multinode.QUICK_HEARTBEAT}"]
        args = ["--nnodes", "1:2", *where, *conf, *OPTIONS, launch.write(COUNTER), "replicated"]
        first = launch.start(*args, env=ENV, prefix=hosts[0].enter)
        wait_until(lambda: b'"step"' in stored_record(etcd))
        kill_node(first)
        second = launch.start(*args, env=ENV, prefix=hosts[1].enter).wait(1)
    assert "StateUnavailable" in second.err and not starts(second)


def test_saves_that_fail_on_one_node_do_not_pile_up_on_the_others(nodes):
    hold_at(nodes.launch, 1)
    env = {**ENV, "SIZE": 1000}
    first = counter(nodes, 2, "--keep-dir", "a", "--keep-every", 0, env=env)
    first.wait_for("coordinating")
    second = counter(nodes, 2, "--keep-dir", "b", "--keep-every", 0, env=env)
    wait_until(lambda: len(list(nodes.folder.glob("[ab]/step-1_*/rank-?.state"))) == 2)
    (nodes.folder / "b").rename(nodes.folder / "away")
    (nodes.folder / "b").touch()
    hold_at(nodes.launch, 200)
    first.wait_for("kept 200.")
    steps = saved_steps(nodes.folder / "a")
    assert steps[0] == 1 and len(steps) <= 3
    (nodes.folder / "b").unlink()
    nodes.finish(first, second)


def test_copies_that_do_not_fit_in_memory_are_done_without(nodes):
    hold_at(nodes.launch, 3)
    script, env = nodes.launch.write(COUNTER), {**ENV, "SIZE": 80 << 20}
    with memory_cgroup(500 << 20) as group:
        where = ["--nnodes", 2, "--master-addr", "127.0.0.1", "--master-port", nodes.port]
        first = nodes.launch.start(*where, "--node-rank", 0, script, env=env)
        second = nodes.launch.start(
            *where, "--node-rank", 1, script, env=env, prefix=entering(group)
        )
        nodes.finish(first.wait_for("kept 3."), second.wait_for("kept 3."))
    assert "kept state is not copied between nodes" in second.err and not copied_steps(first)


@pytest.mark.parametrize("token", [None, "a" * 64], ids=["open", "token"])
@pytest.mark.parametrize("words", [[], ["replicated"]], ids=["sharded", "replicated"])
def test_random_faults_never_start_the_run_over(nodes, launch, words, token):
    dice = random.Random(f"{words} {token}")
    env = {**ENV, "SIZE": 200_000, "LAUNCH_TOKEN": token}
    args = ["-n", 2, "--keep-dir", "kept", "--keep-every", 0.2, "--max-restarts", 9999]
    source = COUNTER.replace("step += 1", "step += 1; time.sleep(0.005)")
    launch.write(source)

    def join():
        everyone.append(counter(nodes, "2:4" if words else "1:3", *args, words=words, env=env))
        return everyone[-1]

    def new_job():
        return [join().wait_for("coordinating"), *(join() for _ in range(3 if words else 2))]

    def await_progress():
        """Returns the ranks' pids and the step that they had, once they are well past it."""

        def went_on():
            ended = [job.wait().err for job in jobs if job.process.poll() is not None]
            assert not ended, ended[0][-3000:]
            fresh = [[one for one in starts(job) if one[2] not in seen][-2:] for job in jobs]
            steps = {step for own in fresh for _, step, _ in own}
            if min(map(len, fresh)) < 2 or len(steps) > 1:
                return None
            [step] = steps
            # A rank may be as many steps ahead as it has buffers, and a copy as many behind.
            newest = copied_steps(jobs[0])[-1:] if not words else [last_kept(jobs[0]) - 5]
            pids = [pid for own in fresh for _, _, pid in own]
            return newest > [step + 1] and all(map(is_running, pids)) and (pids, step, newest[0])

        found = wait_until(went_on, lambda: jobs[0].err[-3000:])
        seen.update(pid for job in jobs for _, _, pid in starts(job))
        return found

    everyone, seen, floor = [], set(), 0
    jobs = new_job()
    for _ in range(FAULTS // 4):
        pids, step, safe = await_progress()
        assert step >= floor
        fault = dice.choice(["rank", "rank", "node", "preempt", "restart", "job", "all"])
        floor = safe
        if fault == "rank":
            os.kill(dice.choice(pids), signal.SIGKILL)
        elif fault == "restart":
            launch.run("ctl", "restart", dice.choice(jobs).pid)
        elif fault in ("node", "preempt"):
            gone = jobs.pop(dice.randrange(1, len(jobs)))
            kill_node(gone) if fault == "node" else gone.signal(signal.SIGTERM)
            gone.wait()
            jobs.append(join())
        else:
            if fault == "all":
                floor = wait_until(lambda: newest_save(nodes.folder, 1 if words else 6))
                for job in jobs:
                    multinode.signal_node(job, signal.SIGSTOP)
            for job in jobs:
                kill_node(job) if fault == "all" else job.signal(signal.SIGTERM)
            for job in jobs:
                job.wait()
            jobs = new_job()
    assert await_progress()[1] >= floor
    launch.run("ctl", "stop", jobs[0].pid)
    for job in jobs:
        job.wait(143)
    assert [step for _, step, _ in starts(*everyone)].count(0) == (8 if words else 6)
    assert not any("Traceback" in job.err for job in everyone)


def last_kept(job):
    """By rank 0, in its present attempt."""
    steps = re.findall(r"rank 0 kept (\d+)\.", job.out.rpartition("rank 0 of ")[2])
    return int(steps[-1]) if steps else 0


def is_running(pid):
    return os.path.exists(f"/proc/{pid}")


def newest_save(folder, files):
    """Its step. An attempt that was given up may have saved a later one, which does not count."""
    whole = [
        re.fullmatch(r"step-(\d+)_.*_(\d+)", path.name)
        for path in folder.glob("kept/step-*")
        if len(list(path.glob("*.state"))) == files
    ]
    return max(((int(name[2]), int(name[1])) for name in whole), default=(0, 0))[1]
