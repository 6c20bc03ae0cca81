"""Scripts written for torch.multiprocessing, with only the import changed."""

import sys

import pytest
from harness import free_port, wait_until
from spawning import ENV, run, write


def test_main_is_imported_as_multiprocessing_does_it(launch):
    top = "def work(i): return [__spec__.name, __debug__]"
    write(launch, top, "print(ranklaunch.spawn(work))", "pkg/train.py")
    job = launch.start_command(sys.executable, "-O", "-m", "pkg.train", env=ENV).wait(0)
    assert job.out == "[['pkg.train', False]]\n"

    unguarded = launch.write("import ranklaunch; ranklaunch.spawn(print)")
    job = launch.start_command(sys.executable, unguarded, env=ENV).wait(1)
    assert "ProcessRaisedException" in job.err and "if __name__ == '__main__'" in job.err

    typed = "import ranklaunch as r\ndef f(i): pass\nprint(r.spawn(abs, (), 2)); r.spawn(f)"
    job = launch.start_command(sys.executable, "-c", typed, env=ENV).wait(1)
    assert job.out == "[0, 1]\n" and "move it to a module" in job.err
    wait_until(lambda: not launch.survivors())


def test_start_methods(launch):
    main = """
        for method in ["forkserver", "fork", "thread"]:
            print(ranklaunch.start_processes(abs, start_method=method))
    """
    job = run(launch, "", main, status=1)
    assert job.out == "[0]\n[0]\n"
    assert job.err.count("RuntimeWarning") == 1 and "ValueError: start_method is" in job.err


@pytest.mark.parametrize("preload", [False, True])
def test_scripts_written_for_torch_multiprocessing_train(launch, preload):
    top = """
        loaded = "libtorch" in open("/proc/self/maps").read()
        import torch
        import torch.distributed as dist

        def work(i, tensor, ports):
            def reduce(**where):
                dist.init_process_group("gloo", **where)
                total = torch.tensor([i + 1])
                dist.all_reduce(total)
                dist.barrier()
                dist.destroy_process_group()
                tensor[i] += total[0]
                return os.environ["TORCHELASTIC_USE_AGENT_STORE"]

            served = [reduce()]
            served.append(reduce(init_method=f"tcp://127.0.0.1:{ports[0]}", rank=i, world_size=2))
            os.environ.update(MASTER_ADDR="127.0.0.1", MASTER_PORT=str(ports[1]))
            return [*served, reduce(rank=i, world_size=2)], tensor[i].clone(), loaded
    """
    main = f"""
        tensor = torch.zeros(2).share_memory_()
        ports = {[free_port(), free_port()]}
        results = ranklaunch.spawn(work, (tensor, ports), 2, preload={preload})
        assert results == [(["True", "False", "False"], torch.tensor(9.0), {preload})] * 2
        assert tensor.tolist() == [9, 9]
        torch.multiprocessing.set_sharing_strategy("file_system")
        ranklaunch.spawn(work, (torch.ones(1),))
    """
    job = run(launch, top, main, status=1, env={"GLOO_SOCKET_IFNAME": "lo"})
    assert "args[0] (Tensor) cannot be sent" in job.err and "'file_system'" in job.err


def test_a_world_that_the_parent_names_reaches_the_ranks(launch):
    top = "def work(i): return [os.environ[name] for name in ['MASTER_PORT', 'WORLD_SIZE', 'RANK']]"
    main = """
        os.environ.update(MASTER_PORT="1", WORLD_SIZE="16", PET_NNODES="8")
        assert ranklaunch.spawn(work, nprocs=2) == [["1", "16", "0"], ["1", "16", "1"]]
        (own,) = ranklaunch.spawn(work, nnodes=1)
        assert own[0] != "1" and own[1] == "1"
    """
    run(launch, top, main)


def test_a_ranks_children_are_not_told_that_the_parents_port_is_served(launch):
    # If they were, none would listen there.
    top = "def work(i): os.system('echo $MASTER_PORT $TORCHELASTIC_USE_AGENT_STORE')"
    assert run(launch, top, "ranklaunch.spawn(work)", env={"MASTER_PORT": 1}).out == "1 False\n"


def test_what_the_parent_has_printed_comes_before_the_ranks_output(launch):
    assert run(launch, "", "print('starting'); ranklaunch.spawn(print)").out == "starting\n0\n"
