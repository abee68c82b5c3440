apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: convention
spec:
  environment: {id: CartPole-v1}
  algorithm: {ppo: {}}
  training: {batchSize: 512, deterministic: true}
  actors: {replicas: 1, envsPerActor: 8, groups: 1}
  stop: {envSteps: 2048}
