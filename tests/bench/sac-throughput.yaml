# Fixed work: an actor and two critics of 256x256 ReLU, 256 steps an update, one update for each step, Adam.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: sac-throughput
spec:
  environment:
    id: Pendulum-v1
  algorithm:
    sac: {nSteps: 1}
  model:
    hidden: [256, 256]
    activation: relu
  training:
    batchSize: 256
    optimizer:
      adam: {}
    normalizeObservations: false
  replay:
    minSize: 256
    samplesPerInsert: 256
    priorityExponent: 0
  actors:
    replicas: 1
  stop:
    seconds: 37
