{{- if and .Values.spares (eq (int .Values.nodes) 1) }}
{{- fail "a job of one node can't have spares" }}
{{- end }}
{{- $pods := add .Values.nodes .Values.spares }}
apiVersion: batch/v1
kind: Job
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "backstay.labels" . | nindent 4 }}
spec:
  # Each index is replaced by itself, so the other pods keep their memory tier.
  completionMode: Indexed
  completions: {{ $pods }}
  parallelism: {{ $pods }}
  backoffLimitPerIndex: {{ int .Values.maxReplacements }}
  maxFailedIndexes: 0
  suspend: {{ .Values.suspend }}
  podFailurePolicy:
    rules:
      - action: Ignore
        onPodConditions: [{type: DisruptionTarget}]
      - action: Ignore
        onExitCodes: {containerName: backstay, operator: In, values: [75]}
      - action: FailJob
        onExitCodes: {containerName: backstay, operator: In, values: [1, 2]}
  # A node exits with 0 only once the whole job has finished. A spare may still be pending then.
  successPolicy:
    rules: [{succeededCount: 1}]
  template:
    metadata:
      labels: {{- include "backstay.labels" . | nindent 8 }}
      annotations: {{ toJson .Values.podAnnotations }}
    spec:
      restartPolicy: Never
      terminationGracePeriodSeconds: {{ int .Values.gracePeriodSeconds }}
      # So the agent isn't process 1, and something else collects orphans.
      shareProcessNamespace: true
      automountServiceAccountToken: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      dnsPolicy: ClusterFirstWithHostNet
      {{- end }}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      priorityClassName: {{ quote .Values.priorityClassName }}
      serviceAccountName: {{ quote .Values.serviceAccountName }}
      tolerations: {{ toJson .Values.tolerations }}
      securityContext: {{ toJson .Values.podSecurityContext }}
      {{- if .Values.onePodPerMachine }}
      affinity:
        podAntiAffinity:
          requiredDuringSchedulingIgnoredDuringExecution:
            - topologyKey: kubernetes.io/hostname
              labelSelector:
                matchLabels: {{- include "backstay.labels" . | nindent 18 }}
      {{- end }}
      containers:
        - {{ include "backstay.container" . | indent 10 | trim }}
      volumes:
        - name: persistent
          persistentVolumeClaim:
            claimName: {{ .Values.persistent.existingClaim | default .Release.Name | quote }}
        # For NCCL and PyTorch's data loaders, which the default 64 MiB doesn't hold.
        - name: shm
          emptyDir: {medium: Memory}
        {{- if and .Values.local.enabled .Values.local.hostPath }}
        - name: local
          hostPath: {path: {{ .Values.local.hostPath | quote }}, type: Directory}
        {{- else if .Values.local.enabled }}
        - name: local
          emptyDir: {}
        {{- end }}
        {{- with .Values.extraVolumes }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
