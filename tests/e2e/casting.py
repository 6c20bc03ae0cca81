"""What the tests of jobs with roles share."""

import json
import re

from harness import wait_until

# Says who it is, and then stays until a file tells it to end. With a port, it also serves.
ACTOR = """
    import http.server, json, os, pathlib, signal, socket, sys, threading, time

    name = os.environ["ROLE_NAME"] + os.environ.get("REPLICA_GROUP_ID", "")

    def note(what):
        with open("order", "a") as file:
            file.write(f"{what} {name}\\n")

    def stop(*_):
        note("stop")
        os._exit(143)

    signal.signal(signal.SIGTERM, stop)
    signal.signal(signal.SIGUSR1, lambda *_: note("usr1"))
    note("start")
    names = "RANK WORLD MASTER ROLE REPLICA TORCHFT RESTART CUDA_VISIBLE SHARED OWN".split()
    facts = {k: v for k, v in os.environ.items() if any(name in k for name in names)}
    facts.update(pid=os.getpid(), args=sys.argv[1:], host=socket.gethostname())
    facts["cpus"] = sorted(os.sched_getaffinity(0))
    os.write(1, f"up {json.dumps(facts)}\\n".encode())
    while os.path.exists(f"hold.{name}"):
        time.sleep(0.01)
    if "--port" in sys.argv:
        handler = http.server.SimpleHTTPRequestHandler
        handler.log_message = lambda *_: None
        address = (os.environ.get("BIND", "127.0.0.1"), int(sys.argv[2]))
        note("listen")
        server = http.server.HTTPServer(address, handler)
        threading.Thread(target=server.serve_forever, daemon=True).start()
    order = pathlib.Path(f"exit.{name}.{os.environ['RANK']}")
    while not (os.path.exists(f"done.{name}")):
        if order.exists() and (status := order.read_text()):
            order.unlink()
            print(f"last words of {name}", file=sys.stderr)
            sys.exit(int(status))
        time.sleep(0.01)
"""

SERVER = {
    "command": ["actor.py", "--port", "${port}"],
    "service": True,
    "ready": "http://localhost:${port}/",
}
TRAINER = {"command": ["actor.py", "${server.address}"], "after": ["server"]}
PLAIN = {"command": ["actor.py"]}


class Cast:
    def __init__(self, launch):
        self.launch = launch
        self.folder = launch.folder
        launch.write(ACTOR, "actor.py")

    def write(self, top=None, **roles):
        self.launch.write(json.dumps({**(top or {}), "roles": roles}, indent=1), "job.json")
        return ["--config", "job.json"]

    def start(self, *args, top=None, env=None, **roles):
        return self.launch.start(*self.write(top, **roles), *args, env=env)

    def fail(self, name, status, rank=0):
        (self.folder / f"exit.{name}.{rank}").write_text(str(status))

    def finish(self, *names):
        for name in names:
            (self.folder / f"done.{name}").touch()

    @property
    def order(self):
        return (self.folder / "order").read_text().splitlines()


def actors(job, role, count=1):
    """Waits until so many ranks of a role have started, and returns all, oldest first."""

    def found():
        assert job.process.poll() is None or count == 0, job.wait().err
        lines = re.findall(r"up (\{.*\})\r?\n", job.out)
        ranks = [rank for rank in map(json.loads, lines) if rank["ROLE_NAME"] == role]
        return len(ranks) >= count and [ranks]

    return wait_until(found, lambda: f"{count} of {role}:\n{job.err}")[0]
