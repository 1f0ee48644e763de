# Kernel arguments. Each node drains, reboots, and checks /proc/cmdline before it counts as updated.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-hugepages
  labels:
    machineconfiguration.openshift.io/role: worker
spec:
  # Order and repeats are kept: each hugepages= is for the size before it.
  kernelArguments:
    - hugepagesz=1G
    - hugepages=2
    - hugepagesz=2M
    - hugepages=512
