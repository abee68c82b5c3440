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
    # Every step is rewarded, so a short horizon learns far sooner.
    ppo: {discount: 0.8, lambda: 0.8}
  training:
    unrollLength: 25
    batchSize: 1200
    normalizeObservations: true
    normalizeReturns: true
  stop:
    envSteps: 500000
