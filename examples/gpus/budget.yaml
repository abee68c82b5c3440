# The job takes at most 40% of a GPU that others use too. If its batch does not fit, it trains in micro-batches.
#   rljob plan examples/gpus/budget.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: gpus-budget
spec:
  environment:
    id: ALE/Pong-v5
  stop:
    meanReturn: 19
  learners:
    gpus: 1
    gpuMemoryFraction: 0.4
  model:
    encoder: impalaResnet
  training:
    batchSize: 8192
