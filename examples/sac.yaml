# SAC swings a pendulum upright, with one update for each step.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: sac
spec:
  environment:
    id: Pendulum-v1
  algorithm:
    sac: {}
  evaluation: {}
  stop:
    envSteps: 20000
