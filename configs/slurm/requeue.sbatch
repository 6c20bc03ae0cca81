#!/bin/bash
# Trains for longer than the time limit allows:  sbatch requeue.sbatch [train.py's arguments]
#
# Two minutes before the limit SLURM sends SIGUSR1. It reaches each rank once, and here it also
# stops the job. A script that handles it has 90 seconds to save; one that does not resumes from its
# last checkpoint. Then the job goes back into the queue.

#SBATCH --job-name=train
#SBATCH --nodes=2
#SBATCH --ntasks-per-node=1
#SBATCH --gpus-per-node=8
#SBATCH --exclusive
#SBATCH --time=4:00:00
#SBATCH --signal=USR1@120
#SBATCH --requeue
#SBATCH --open-mode=append

# A task of a job array is named ARRAY_TASK. One task's SLURM_JOB_ID is that of the whole array, and
# would requeue them all.
task=${SLURM_ARRAY_TASK_ID:+_$SLURM_ARRAY_TASK_ID}
job=${SLURM_ARRAY_JOB_ID:-$SLURM_JOB_ID}$task

srun --cpus-per-task="$SLURM_CPUS_ON_NODE" \
  launch --signals-to-handle SIGTERM,SIGINT,SIGHUP,SIGQUIT,SIGUSR1 --shutdown-timeout 90 \
  train.py --checkpoint "model$task.pt" "$@"
status=$?

# 128 + SIGUSR1. A job that has finished, failed or been cancelled stays out of the queue.
if [ "$status" -eq 138 ]; then
  scontrol requeue "$job"
fi
exit "$status"
