"""What ranklaunch.spawn carries to the ranks, and back."""

import json

import pytest
from cgroups import entering, memory_cgroup
from machines import with_mounts
from spawning import run


def test_each_rank_is_called_with_its_index_and_its_result_comes_back(launch):
    top = """
        class Answer(list):
            pass

        def work(i, a, b):
            assert a is b[0] and __name__ == "__mp_main__"
            assert multiprocessing.parent_process().is_alive()
            if i > 0:
                return Answer([i, a, os.environ["LOCAL_WORLD_SIZE"], sys.argv, sys.path[-1]])
    """
    main = """
        sys.path.append("extra")
        sys.argv[:] = ["a $b"]
        shared = {"k": 1}
        results = ranklaunch.spawn(work, (shared, [shared]), 3)
        assert type(results[1]) is Answer
        print(json.dumps(results))
    """
    job = run(launch, top, main)
    assert json.loads(job.out) == [None, *([i, {"k": 1}, "3", ["a $b"], "extra"] for i in (1, 2))]
    assert job.err == ""


def test_all_ranks_run_before_any_has_read_its_arguments(launch):
    # A rank imports __main__ before it reads them, and here none gets past that until all are in.
    top = """
        import hashlib
        if __name__ == "__mp_main__":
            open(f"here{os.getpid()}", "w").close()
            until("go")

        def checksum(i, data):
            return hashlib.sha256(data).hexdigest()
    """
    main = """
        data = os.urandom(5_000_000)
        context = ranklaunch.start_processes(checksum, (data,), nprocs=6, join=False)
        for pid in context.pids():
            until(f"here{pid}")
        assert not context.join(0.01)
        open("go", "w").close()
        while not context.join(60):
            pass
        assert context.join() and context.results() == [checksum(0, data)] * 6
        print(len(set(context.pids())))
    """
    assert run(launch, top, main).out == "6\n"


@pytest.mark.parametrize("via", ["memfd", "file"])
def test_arrays_are_mapped_writable_and_the_same_after_a_restart(launch, via):
    top = """
        import atexit, numpy

        def work(i, arrays):
            big = arrays[0]
            total = big.sum()
            for line in open("/proc/self/smaps"):
                first, *rest = line.split()
                if not first.endswith(":"):
                    start, end = (int(edge, 16) for edge in first.split("-"))
                elif first == "Anonymous:" and start <= big.ctypes.data < end:
                    assert rest[0] == "0", "the array was copied"
            assert big.ctypes.data % 64 == 0 and not arrays[2].flags.writeable
            big += 1
            if os.environ["TORCHELASTIC_RESTART_COUNT"] == "0":
                if i == 1:
                    atexit.register(open, "sent", "w")
                    return "stale"
                until("sent")
                sys.exit(3)
            return (total, arrays) if i == 0 else None
    """
    main = f"""
        big = numpy.arange(1 << 20)
        arrays = [big, big.reshape(2, -1).T, numpy.frombuffer(bytes(8192)), big[::2]]
        options = dict(max_restarts=1, payload_via={via!r})
        (total, back), other = ranklaunch.spawn(work, [arrays], 2, **options)
        assert total == big.sum() and other is None and (back[0] == big + 1).all()
        assert all((a == b).all() for a, b in zip(arrays[1:], back[1:]))
    """
    run(launch, top, main)
    assert not list(launch.temp.glob("tmp*"))


@pytest.mark.parametrize("preload", [False, True])
def test_hundreds_of_shared_descriptors(launch, preload, many_descriptors):
    top = "def work(i, ends): return len([end.send(i) for end in ends])"
    main = f"""
        near, far = zip(*(multiprocessing.Pipe() for _ in range(300)))
        assert ranklaunch.spawn(work, [far], preload={preload}) == [300]
        assert [end.recv() for end in near] == [0] * 300
    """
    assert run(launch, top, main).err == ""


def test_what_multiprocessing_shares_stays_shared(launch):
    top = """
        def work(i, queue, lock, count, barrier, pipe, table, block):
            barrier.wait()
            with lock:
                count.value += 1
                pipe.send(i)
            queue.put(i)
            table[i] = multiprocessing.current_process().daemon
            block.buf[i] = 7
    """
    main = """
        from multiprocessing.shared_memory import SharedMemory
        mp = multiprocessing.get_context("spawn")
        queue, count, (near, far) = mp.Queue(), mp.RawValue("i"), mp.Pipe()
        block = SharedMemory(create=True, size=2)
        with mp.Manager() as manager:
            table = manager.dict()
            # Nothing else holds the lock or the barrier.
            context = ranklaunch.spawn(
                work, (queue, mp.Lock(), count, mp.Barrier(2), far, table, block), 2, False, True
            )
            context.join()
            assert dict(table) == {0: True, 1: True}
        assert {queue.get(), queue.get()} == {near.recv(), near.recv()} == {0, 1}
        assert count.value == 2 and bytes(block.buf[:2]) == b"\\7\\7"
        block.close()
        block.unlink()
    """
    assert run(launch, top, main).err == ""


def test_a_lock_that_only_the_function_holds_lasts_until_the_ranks_have_it(launch):
    top = "def work(lock, i): return lock.acquire()"
    main = """
        from functools import partial
        mp = multiprocessing.get_context("spawn")
        context = ranklaunch.spawn(partial(work, mp.Lock()), join=False)
        print(context.results())
    """
    assert run(launch, top, main).out == "[True]\n"


def test_what_cannot_reach_a_rank_is_refused_by_name(launch):
    main = """
        import ctypes, threading
        forked = multiprocessing.get_context("fork").Queue()
        calls = [(idle, 1, {"q": forked}), (idle, threading.Lock()), (lambda i: 0,)]
        for fn, *args in [*calls, (idle, ctypes.c_char_p())]:
            try:
                ranklaunch.spawn(fn, args)
            except TypeError as error:
                print(error)
    """
    forked, local, function, pointer = run(launch, "", main).out.splitlines()
    assert forked.startswith("args[1] (dict)") and "get_context('spawn')" in forked
    assert local.startswith("args[0] (lock)") and function.startswith("fn (function)")
    assert pointer.startswith("args[0] (c_char_p)")


def offer_large_arguments(launch, prefix):
    """What is said of 20 MiB, and of 300 MiB within the pickle and beside it."""
    main = """
        import mmap, pickle
        # Until it is written to, this memory costs the parent nothing.
        large = [bytes(300 << 20), pickle.PickleBuffer(mmap.mmap(-1, 300 << 20))]
        for value in [bytes(20 << 20), *large]:
            try:
                print(ranklaunch.spawn(size, [value]))
            except MemoryError as error:
                print(error)
    """
    return run(launch, "def size(i, data): return len(data)", main, prefix=prefix).out.splitlines()


def test_arguments_beyond_the_cgroups_memory_are_refused(launch):
    with memory_cgroup("200M") as group:
        small, copied, mapped = offer_large_arguments(launch, entering(group))
    assert small == str([20 << 20])
    assert copied.startswith("args[0] (bytes)") and mapped.startswith("args[0] (PickleBuffer)")
    assert "memory available; give payload_via='file'" in copied


def test_cgroup_v2_counts_an_ancestors_limit_and_not_its_cache(launch):
    prefix = with_mounts(f"""
        echo 0::/job/step >member; mount --bind member /proc/$$/cgroup
        mount -t tmpfs none /sys/fs/cgroup; mkdir -p /sys/fs/cgroup/job/step; cd /sys/fs/cgroup/job
        echo max >step/memory.max; echo 0 >step/memory.current
        echo {500 << 20} >memory.max; echo {450 << 20} >memory.current
        echo inactive_file {150 << 20} >memory.stat; cd "$OLDPWD"
    """)
    small, *large = offer_large_arguments(launch, prefix)
    assert small == str([20 << 20]) and ["the 166 MiB" in line for line in large] == [True, True]


def test_a_result_that_cannot_be_sent_does_not_fail_the_job(launch):
    job = run(launch, "def work(i): return lambda: i", "print(ranklaunch.spawn(work))")
    assert job.out == "[None]\n" and "result of rank 0 is given as None" in job.err
