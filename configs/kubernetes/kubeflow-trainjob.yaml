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
      requests:
        cpu: 32
      limits:
        nvidia.com/gpu: 8
  # A container's own /dev/shm has 64 MB, which is too little for NCCL and for DataLoader workers.
  # Older releases of Trainer take the same volume and mount under podTemplateOverrides.
  runtimePatches:
    - manager: example.com/train
      trainingRuntimeSpec:
        template:
          spec:
            replicatedJobs:
              - name: node
                template:
                  spec:
                    template:
                      spec:
                        volumes:
                          - name: dshm
                            emptyDir: {medium: Memory}
                        containers:
                          - name: node
                            volumeMounts:
                              - {name: dshm, mountPath: /dev/shm}
