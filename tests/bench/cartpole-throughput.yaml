# Fixed work: a shared 64x64 tanh MLP, unrolls of 32, 2,048 steps an update, one gradient pass, Adam.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: cartpole-throughput
spec:
  environment:
    id: CartPole-v1
  algorithm:
    impala: {}
  model:
    hidden: [64, 64]
    activation: tanh
    valueNetwork: shared
  training:
    unrollLength: 32
    batchSize: 2048
    optimizer:
      adam: {}
    normalizeObservations: false
    normalizeReturns: false
  actors:
    replicas: 1
    envsPerActor: 512
  stop:
    seconds: 37
