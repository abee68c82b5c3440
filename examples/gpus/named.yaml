# Three small GPUs infer, and a large one trains.
#   rljob plan examples/gpus/named.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: gpus-named
spec:
  environment:
    id: ALE/Pong-v5
  stop:
    meanReturn: 19
  learners:
    gpus: 4
  inference:
    gpuIndices: [0, 1, 2]
  training:
    gpuIndices: [3]
    batchSize: 4096
    precision: bf16
  actors:
    replicas: 32
