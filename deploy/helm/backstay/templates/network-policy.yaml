{{- if .Values.networkPolicy }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ .Release.Name | quote }}
  labels: {{- include "backstay.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels: {{- include "backstay.labels" . | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {{- include "backstay.labels" . | nindent 14 }}
    {{- if .Values.metricsPort }}
    - ports: [{port: metrics}]
    {{- end }}
{{- end }}
