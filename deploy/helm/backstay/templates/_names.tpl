{{- define "backstay.labels" -}}
app.kubernetes.io/name: backstay
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "backstay.jobName" -}}
{{ .Values.jobName | default .Release.Name }}
{{- end }}

{{- define "backstay.jobDir" -}}
{{ .Values.persistent.mountPath }}/runs/{{ include "backstay.jobName" . }}
{{- end }}

{{- define "backstay.secretName" -}}
{{ .Values.existingSecret | default (printf "%s-secret" .Release.Name) }}
{{- end }}
