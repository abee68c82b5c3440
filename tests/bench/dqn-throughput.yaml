# Fixed work: a 256x256 ReLU MLP, 64 steps an update, one update in 4 steps, uniform replay of single steps, Adam.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: dqn-throughput
spec:
  environment:
    id: CartPole-v1
  algorithm:
    dqn: {nSteps: 1, doubleQ: false, dueling: false, epsilon: 0.05, epsilonSteps: 0}
  model:
    hidden: [256, 256]
    activation: relu
  training:
    batchSize: 64
    optimizer:
      adam: {}
    normalizeObservations: false
  replay:
    minSize: 256
    samplesPerInsert: 16
    priorityExponent: 0
  actors:
    replicas: 1
    envsPerActor: 16
  stop:
    seconds: 37
