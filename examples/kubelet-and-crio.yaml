# Settings for the workers' kubelet and CRI-O, as drop-ins. Pools that select the worker role inherit them.
#
#   lockstep render -f examples/kubelet-and-crio.yaml --pool worker
apiVersion: machineconfiguration.openshift.io/v1
kind: KubeletConfig
metadata:
  name: dense
spec:
  machineConfigPoolSelector:
    matchLabels:
      pools.operator.machineconfiguration.openshift.io/worker: ""
  kubeletConfig:
    maxPods: 250
    systemReserved: {cpu: 500m, memory: 2Gi}
    evictionHard: {memory.available: 500Mi}
---
apiVersion: machineconfiguration.openshift.io/v1
kind: ContainerRuntimeConfig
metadata:
  name: quiet
spec:
  machineConfigPoolSelector:
    matchLabels:
      pools.operator.machineconfiguration.openshift.io/worker: ""
  containerRuntimeConfig:
    logLevel: warn
---
# A kubelet reads drop-ins only if it is told to, and then does not start without the folder.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-kubelet-config-dir
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  config:
    ignition:
      version: 3.5.0
    storage:
      directories:
        - path: /etc/kubernetes/kubelet.conf.d
      files:
        # kubeadm's unit takes extra flags from this file, which is /etc/default/kubelet on Debian and Ubuntu.
        # Keep the flags that yours has already.
        - path: /etc/sysconfig/kubelet
          contents:
            source: data:,KUBELET_EXTRA_ARGS=--config-dir=/etc/kubernetes/kubelet.conf.d%0A
