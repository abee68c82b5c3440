apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: replay
spec:
  environment: {id: CartPole-v1}
  algorithm:
    dqn: {}
  model: {hidden: [16]}
  training: {unrollLength: 8, batchSize: 32}
  replay: {minSize: 200, samplesPerInsert: 2}
  actors: {replicas: 1}
  stop: {envSteps: 2000}
