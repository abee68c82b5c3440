# Scales the actors of the job "cartpole" in the namespace "team", so that each of their two groups works for 85% of the time.
# It needs KEDA, the chart's podMonitor, and no actors.autoscaling.
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  name: cartpole-actors
spec:
  scaleTargetRef: {apiVersion: rljob.dev/v1alpha1, kind: RLJob, name: cartpole}
  minReplicaCount: 1
  maxReplicaCount: 64
  triggers:
    - type: prometheus
      metadata:
        serverAddress: http://prometheus-operated.monitoring.svc:9090
        query: sum(rate(rljob_actor_seconds_total{namespace="team", rljob_dev_job="cartpole", stage!="idle"}[2m]))
        threshold: "1.7"
