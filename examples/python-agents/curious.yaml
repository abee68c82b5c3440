# PPO with an intrinsic reward, from curious.py. Reported returns are the environment's own.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: curious
spec:
  environment:
    id: Acrobot-v1
  algorithm:
    python:
      factory: curious:CuriousPPO
      kwargs: {curiosity: 0.1}
  files:
    configMap: python-agents
  stop:
    meanReturn: -150
    envSteps: 1000000
