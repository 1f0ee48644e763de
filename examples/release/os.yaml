# One half of a release: the OS image. The other half is settings.yaml.
#
#   lockstep apply -f examples/release/
#
# Both carry the same stamp. Raise it in only one, and the pool is held on its last whole
# release until the other follows, so that no node runs new settings on the old OS.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 10-os
  labels:
    machineconfiguration.openshift.io/role: worker
  annotations:
    lockstep/release: "2.4"
spec:
  # Put your own image here, by digest, as a tag could change under a running rollout:
  #   skopeo inspect --format '{{.Digest}}' docker://IMAGE
  osImageURL: registry.example.com/os@sha256:0123456789abcdef0123456789abcdef0123456789abcdef0123456789abcdef
