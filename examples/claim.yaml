# A place for checkpoints and metrics, which a job names in storage.claimName.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: runs
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests:
      storage: 10Gi
