# Your own Gymnasium environment. Locally, Python finds courier.py beside this file:
#   rljob run examples/custom-env/job.yaml
# On a cluster it comes from a ConfigMap, with no image to build:
#   kubectl create configmap courier --from-file=examples/custom-env/courier.py
#   kubectl apply -f examples/custom-env/job.yaml
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: courier
spec:
  environment:
    id: courier:Courier-v0
    kwargs: {size: 5}
    infoKeys: [loaded]
  files:
    configMap: courier
  algorithm:
    ppo: {}
  evaluation:
    intervalSeconds: 2
  stop:
    meanReturn: 1.7
