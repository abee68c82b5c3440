apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: brief
spec:
  environment: {id: CartPole-v1}
  training: {unrollLength: 8, batchSize: 32, deterministic: true}
  actors: {replicas: 1, envsPerActor: 2, groups: 1}
  stop: {envSteps: 320}
