# Four pods as one job. Each pod's index is its node rank, and pod 0 hosts the rendezvous.
# Replace the image, and first make the token:
#
#   kubectl create secret generic train-token --from-literal=token="$(openssl rand -hex 32)"
apiVersion: v1
kind: Service
metadata:
  name: train
spec:
  clusterIP: None
  publishNotReadyAddresses: true
  selector:
    job-name: train
---
apiVersion: batch/v1
kind: Job
metadata:
  name: train
spec:
  completionMode: Indexed
  completions: 4
  parallelism: 4
  # launch restarts ranks by itself. These are for pods that are lost.
  backoffLimit: 8
  template:
    spec:
      subdomain: train
      restartPolicy: Never
      # Longer than --shutdown-timeout, so that ranks have that time to save.
      terminationGracePeriodSeconds: 45
      containers:
        - name: node
          image: registry.example.com/train:latest
          command:
            - launch
            - --nnodes=4
            - --master-addr=train-0.train
            - --nproc=gpu
            - --max-restarts=3
            - train.py
          env:
            - name: LAUNCH_TOKEN
              valueFrom:
                secretKeyRef: {name: train-token, key: token}
          resources:
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
