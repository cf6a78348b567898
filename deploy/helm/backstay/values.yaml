# An image with `backstay` on its PATH, such as one built from deploy/Dockerfile. Required.
image: ""
imagePullSecrets: []

# What follows `backstay`: train or run, and its flags. The chart adds the job's name, its nodes
# and its folders.
args: [train, --model, tiny, --mock-data, --max-steps, 1000]
# By default, the release's name. A release under an earlier job's name resumes it.
jobName: ""

nodes: 2
spares: 0
# GPUs for each pod, with a rank on each.
gpus: 0
# The memory limit must hold the snapshot slots too. They take at most 75% of it.
resources: {}
env: []

# The event log and the persistent tier, on a volume that all pods share.
persistent:
  # If empty, the chart makes a claim, and keeps it when the release is uninstalled.
  existingClaim: ""
  storageClass: ""
  size: 100Gi
  # s3://BUCKET/PREFIX, to keep the checkpoints there instead. Put its credentials in `env`.
  url: ""
  mountPath: /persistent

# The local tier.
local:
  enabled: true
  # A folder on the machine's NVMe that user 1000 can write. It outlives the pod, which the
  # default, an emptyDir, doesn't.
  hostPath: ""
  mountPath: /local

# A kubernetes.io/tls Secret with a self-signed certificate for the name backstay-job. If empty,
# the chart makes one.
existingSecret: ""

# Long enough to save one step to the persistent tier.
gracePeriodSeconds: 300
# How often one pod may be replaced after a crash. Evictions and stops don't count.
maxReplacements: 20
# True saves the job and removes its pods. False resumes it.
suspend: false

probes:
  enabled: true
  periodSeconds: 30
  # A pod that a running job hasn't listed for so many periods is replaced.
  failureThreshold: 10

# 0 for none. The pod that hosts the coordinator serves Prometheus metrics there.
metricsPort: 0
# Gloo's and NCCL's connections aren't authenticated, so let only the job's pods make them.
networkPolicy: true
# A replica on the same machine wouldn't survive that machine's loss.
onePodPerMachine: true
hostNetwork: false

podSecurityContext:
  runAsNonRoot: true
  runAsUser: 1000
  runAsGroup: 1000
  fsGroup: 1000
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
securityContext:
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
serviceAccountName: ""
priorityClassName: ""
podAnnotations: {}
nodeSelector: {}
tolerations: []
extraVolumes: []
extraVolumeMounts: []
