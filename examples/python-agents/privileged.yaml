# PPO with a privileged critic. privileged.py has both the environment and the agent.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: privileged
spec:
  environment:
    factory: privileged:make_env
  algorithm:
    python:
      factory: privileged:PrivilegedPPO
  files:
    configMap: python-agents
  stop:
    meanReturn: 150
    envSteps: 1000000
