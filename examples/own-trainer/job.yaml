# A trainer of your own: two pods of two processes each, under torchrun.
#   kubectl create configmap own-trainer --from-file=examples/own-trainer/train.py
apiVersion: rljob.dev/v1alpha1
kind: RLJob
metadata:
  name: own-trainer
spec:
  files:
    configMap: own-trainer
  learners:
    replicas: 2
    cpuRanks: 2
    template:
      spec:
        containers:
          - name: trainer
            image: pytorch/pytorch
            command: [torchrun, /etc/rljob/files/train.py]
