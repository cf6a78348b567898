apiVersion: v2
name: backstay
description: One fault-tolerant training job, in which only a failed pod is replaced
type: application
version: 0.1.0
# For the Job's success policy.
kubeVersion: ">=1.31.0-0"
