# The PPO in ppo.py, which `rljob init --algorithm python` also writes, on two ranks.
# On a cluster, first: kubectl create configmap python-agents --from-file=examples/python-agents
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: python-ppo
spec:
  environment:
    id: CartPole-v1
  algorithm:
    python:
      factory: ppo:PPO
      kwargs: {learning_rate: 0.001}
  files:
    configMap: python-agents
  learners:
    cpuRanks: 2
  stop:
    meanReturn: 475
    envSteps: 1000000
