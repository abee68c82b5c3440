# Three agents share one policy, and learn to cover three landmarks. Actors need pettingzoo and mpe2.
# Steps and returns are counted for each agent.
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: multi-agent
spec:
  environment:
    provider: pettingzoo
    id: mpe2.simple_spread_v4
    kwargs: {N: 3, max_cycles: 25}
  algorithm:
    ppo: {}
  training:
    unrollLength: 25
    batchSize: 2400
  stop:
    envSteps: 1000000
