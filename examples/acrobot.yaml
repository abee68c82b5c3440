# Swings a two-link arm above a line with PPO. Each step costs 1, so returns are negative.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: acrobot
spec:
  environment:
    id: Acrobot-v1
  algorithm:
    ppo: {}
  stop:
    meanReturn: -100
    envSteps: 2000000
