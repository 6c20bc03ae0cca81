"""The job of test_same_work.py. Usage: real_job.py STEPS success|kill|ctrl-c"""

import os
import signal
import subprocess
import sys
import time

import torch
from transformers import Trainer, TrainerCallback, TrainingArguments

steps, ending = int(sys.argv[1]), sys.argv[2]
torch.multiprocessing.set_sharing_strategy("file_system")

# It takes a second more than the rank that started it.
UPLOAD = (
    "echo first >uploaded; tail --pid=$PPID -s 0.05 -f /dev/null; sleep 1; echo second >>uploaded"
)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(1024, 1)

    def forward(self, x, labels):
        return {"loss": (self.layer(x).squeeze(1) - labels).square().mean()}


class Upload(TrainerCallback):
    def on_save(self, args, state, control, **_):
        if state.is_world_process_zero and state.global_step == steps - 1:
            subprocess.Popen(["sh", "-c", UPLOAD], start_new_session=True)


class Ending(TrainerCallback):
    def on_step_begin(self, args, state, control, **_):
        if state.global_step < steps:
            return
        torch.distributed.barrier()
        if ending == "kill" and args.process_index == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        if ending == "ctrl-c":
            print("waiting for Ctrl-C", flush=True)
            time.sleep(1000)


def train():
    arguments = TrainingArguments(
        "out",
        use_cpu=True,
        ddp_backend="gloo",
        max_steps=steps + 1,
        save_steps=steps - 1,
        logging_steps=1,
        report_to="wandb",
        dataloader_num_workers=1,
        disable_tqdm=True,
    )
    data = [{"x": torch.randn(1024), "labels": torch.randn(())} for _ in range(512)]
    trainer = Trainer(Model(), arguments, train_dataset=data, callbacks=[Upload, Ending])
    try:
        trainer.train()
    finally:
        time.sleep(0.5)  # a slow disk
        torch.save(trainer.model.state_dict(), f"out/last-{arguments.process_index}")


train()
torch.distributed.destroy_process_group()
