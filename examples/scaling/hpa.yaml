# Scales the actors of the job "cartpole" on their CPU use. It needs a metrics server, and no actors.autoscaling.
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: cartpole-actors
spec:
  scaleTargetRef: {apiVersion: rljob.dev/v1alpha1, kind: RLJob, name: cartpole}
  minReplicas: 3
  maxReplicas: 16
  metrics:
    - type: Resource
      resource:
        name: cpu
        # An actor uses one core by default. Utilization would be a share of its request, which is only 100m.
        target: {type: AverageValue, averageValue: 800m}
