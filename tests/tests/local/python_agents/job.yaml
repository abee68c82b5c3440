apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: python-agent
spec:
  environment: {id: CartPole-v1}
  algorithm:
    python: {factory: "agents:Small"}
  training: {unrollLength: 8, batchSize: 32}
  actors: {replicas: 1, envsPerActor: 4}
  stop: {envSteps: 320}
