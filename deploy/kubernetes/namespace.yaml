# The seal key's Secret goes if the namespace does. So the namespace is not part of the kustomization, where
# `kubectl delete -k` would delete it, and Argo CD and Flux are told to leave it.
apiVersion: v1
kind: Namespace
metadata:
  name: lockstep
  labels:
    pod-security.kubernetes.io/enforce: restricted
    pod-security.kubernetes.io/warn: restricted
  annotations:
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
