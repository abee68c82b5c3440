# The DQN in dqn.py. `replay` makes rljob store the steps, and draw each batch from them.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: python-dqn
spec:
  environment:
    id: CartPole-v1
  algorithm:
    python:
      factory: dqn:DQN
  files:
    configMap: python-agents
  replay:
    capacity: 100000
    priorityExponent: 0.6
  evaluation: {}
  stop:
    envSteps: 100000
