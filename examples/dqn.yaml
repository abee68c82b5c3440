# DQN swings a two-link arm above a line. Training explores, so the greedy policy's score is the higher one.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: dqn
spec:
  environment:
    id: Acrobot-v1
  algorithm:
    dqn: {}
  evaluation: {}
  stop:
    meanReturn: -100
    envSteps: 150000
