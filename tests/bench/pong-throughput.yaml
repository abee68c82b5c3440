# Fixed work: 84x84 grey frames, skipped and stacked by 4, the Nature CNN, unrolls of 32, 512 steps an update,
# one gradient pass, Adam.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: pong-throughput
spec:
  environment:
    id: Pong-v5
    provider: envpool
  algorithm:
    impala: {}
  model:
    encoder: natureCnn
    hidden: [512]
    valueNetwork: shared
  training:
    unrollLength: 32
    batchSize: 512
    optimizer:
      adam: {}
    normalizeObservations: false
    normalizeReturns: false
  actors:
    replicas: 1
    envsPerActor: 64
  stop:
    seconds: 40
