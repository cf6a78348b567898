{{- define "backstay.container" -}}
{{- $command := first .Values.args -}}
name: backstay
image: {{ .Values.image | quote }}
command: [backstay]
args:
  - {{ $command }}
  - --job-name={{ include "backstay.jobName" . }}
  - --nnodes={{ add .Values.nodes (eq $command "doctor" | ternary .Values.spares 0) }}
  - {{ printf "--log-dir=%s/runs" .Values.persistent.mountPath | quote }}
  {{- $shared := printf "%s/checkpoints" .Values.persistent.mountPath }}
  - {{ printf "--persistent-ckpt-dir=%s" (.Values.persistent.url | default $shared) | quote }}
  {{- if .Values.local.enabled }}
  - {{ printf "--local-ckpt-dir=%s" .Values.local.mountPath | quote }}
  {{- end }}
  {{- if .Values.gpus }}
  - --nproc-per-node={{ int .Values.gpus }}
  {{- end }}
  {{- if and .Values.metricsPort (ne $command "doctor") }}
  - --metrics-port=0.0.0.0:{{ int .Values.metricsPort }}
  {{- end }}
  {{- range rest .Values.args }}
  {{- /* As JSON, a number such as 1000000 doesn't become 1e+06. */}}
  - {{ kindIs "string" . | ternary . (toJson .) | quote }}
  {{- end }}
env:
  - name: BACKSTAY_HOST
    valueFrom: {fieldRef: {fieldPath: spec.nodeName}}
  - name: BACKSTAY_KEY
    valueFrom: {secretKeyRef: {name: {{ include "backstay.secretName" . | quote }}, key: tls.key}}
  - name: BACKSTAY_CERTIFICATE
    valueFrom: {secretKeyRef: {name: {{ include "backstay.secretName" . | quote }}, key: tls.crt}}
  - name: BACKSTAY_SECRET
    value: "$(BACKSTAY_KEY)\n$(BACKSTAY_CERTIFICATE)"
  {{- with .Values.env }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- if .Values.metricsPort }}
ports:
  - {name: metrics, containerPort: {{ int .Values.metricsPort }}}
{{- end }}
{{- $gpus := dict }}
{{- if .Values.gpus }}
{{- $gpus = dict "limits" (dict "nvidia.com/gpu" (int .Values.gpus)) }}
{{- end }}
resources: {{ merge (deepCopy .Values.resources) $gpus | toJson }}
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: persistent, mountPath: {{ .Values.persistent.mountPath | quote }}}
  - {name: shm, mountPath: /dev/shm}
  {{- if .Values.local.enabled }}
  - {name: local, mountPath: {{ .Values.local.mountPath | quote }}}
  {{- end }}
  {{- with .Values.extraVolumeMounts }}
  {{- toYaml . | nindent 2 }}
  {{- end }}
{{- if and .Values.probes.enabled (ne $command "doctor") }}
# Ready: a coordinator answers, and lists this machine as a node or as a spare.
readinessProbe:
  exec:
    command:
      - sh
      - -c
      - |
        status=$(backstay status --json "$0")
        case $status in *'"live": true'*"\"host\": \"$BACKSTAY_HOST\""*) ;; *) exit 1 ;; esac
      - {{ include "backstay.jobDir" . | quote }}
  periodSeconds: {{ int .Values.probes.periodSeconds }}
  timeoutSeconds: 30
# Dead: a coordinator answers, and doesn't list it. Slow storage or a failover convicts nobody.
livenessProbe:
  exec:
    command:
      - sh
      - -c
      - |
        status=$(timeout 20 backstay status --json "$0") || exit 0
        case $status in *"\"host\": \"$BACKSTAY_HOST\""*) ;; *'"live": true'*) exit 1 ;; esac
      - {{ include "backstay.jobDir" . | quote }}
  periodSeconds: {{ int .Values.probes.periodSeconds }}
  failureThreshold: {{ int .Values.probes.failureThreshold }}
  timeoutSeconds: 30
  # It is no part of the job, so it has nothing to save.
  terminationGracePeriodSeconds: 1
{{- end }}
{{- end }}
