apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 99-infra
  labels: {machineconfiguration.openshift.io/role: infra, Team: a}
spec:
  kernelArguments: [a, b, a]
  extensions: [usbguard]
  fips: true
  kernelType: realtime
  config:
    ignition: {version: 3.5.0}
    storage:
      luks:
        - name: root
          label: luks-root
          device: /dev/dasda2
          wipeVolume: true
          clevis: {tpm2: true}
          options: [--cipher, "aes-cbc-essiv:sha256"]
        - {name: own, device: /dev/sdb, options: [--cipher=null]}
      filesystems: [{device: /dev/mapper/root, format: xfs, label: root, wipeFilesystem: true}]
      links: [{path: /etc/localtime, target: /usr/share/zoneinfo/UTC}]
    passwd:
      users: [{name: ada, homeDir: /var/home/a}]
