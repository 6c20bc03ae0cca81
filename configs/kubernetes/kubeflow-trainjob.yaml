# Kubeflow Trainer sets PET_NNODES, PET_NPROC_PER_NODE, PET_NODE_RANK, PET_MASTER_ADDR and
# PET_MASTER_PORT, which launch reads as torchrun does.
apiVersion: trainer.kubeflow.org/v1alpha1
kind: TrainJob
metadata:
  name: train
spec:
  runtimeRef:
    name: torch-distributed
  trainer:
    image: registry.example.com/train:latest
    command: [launch, train.py]
    numNodes: 4
    resourcesPerNode:
      limits:
        nvidia.com/gpu: 8
