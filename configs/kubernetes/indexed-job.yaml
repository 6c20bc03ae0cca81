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
  # An evicted pod gets SIGTERM, and its launcher stops all the others, which exit 143 as it does.
  # That is no fault of the job's, so it spends none of the limit above.
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore
        onExitCodes: {operator: In, values: [143]}
      # Bad options, or a program that cannot be run: a new pod would fare no better.
      - action: FailJob
        onExitCodes: {operator: In, values: [2, 126, 127]}
  # Not while the old pod's ranks may still be saving.
  podReplacementPolicy: Failed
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
            requests:
              cpu: 32
            limits:
              nvidia.com/gpu: 8
          volumeMounts:
            - {name: shm, mountPath: /dev/shm}
      volumes:
        - name: shm
          emptyDir: {medium: Memory}
