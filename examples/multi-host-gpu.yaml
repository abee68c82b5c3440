# Two hosts with four GPUs each. Inference stays on the CPUs, so all eight GPUs train, over NCCL.
# With `device: auto`, each host's first GPU would infer and the other three would train.
#   rljob plan examples/multi-host-gpu.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: multi-host-gpu
spec:
  environment:
    id: Acrobot-v1
  algorithm:
    impala: {}
  model:
    hidden: [256, 256]
  training:
    unrollLength: 32
    batchSize: 16384
    learningRate: 5e-4
    learningRateSchedule:
      linear: {to: 0}
  stop:
    envSteps: 100000000
  learners:
    replicas: 2
    gpus: 4
    template:
      spec:
        containers:
          - name: trainer
            resources:
              requests: {cpu: "8", memory: 16Gi}
  inference:
    device: cpu
  actors:
    replicas: 16
    envsPerActor: 128
