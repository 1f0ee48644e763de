# One of everything. Its stored form and its hash are promises to every fleet: add another fixture, never edit this one.
apiVersion: machineconfiguration.openshift.io/v1
kind: MachineConfig
metadata:
  name: 50-everything
  labels:
    machineconfiguration.openshift.io/role: worker
    example.com/marked: ""
  annotations:
    lockstep/release: "2026.1"
spec:
  osImageURL: registry.example.com:5000/os@sha256:1111111111111111111111111111111111111111111111111111111111111111
  baseOSExtensionsContainerImage: registry.example.com/ext:v1@sha256:2222222222222222222222222222222222222222222222222222222222222222
  extensions: [usbguard, kerberos]
  fips: true
  kernelType: realtime
  kernelArguments: ['hugepagesz=1G hugepages=4', 'dyndbg="file a.c +p"']
  config:
    ignition:
      version: 3.5.0
      proxy: {httpsProxy: "https://proxy.example.com", noProxy: [example.com]}
      security: {tls: {certificateAuthorities: [{source: "data:,ca"}]}}
      timeouts: {httpTotal: 0}
    kernelArguments: {shouldExist: [nosmt], shouldNotExist: [quiet]}
    passwd:
      groups:
        - {name: ops, gid: 2000, passwordHash: "!", system: true}
        - {name: games, shouldExist: false}
      users:
        - name: ada
          uid: 1500
          gecos: "Ada <é> & \u2028"
          homeDir: /var/home/ada
          shell: /bin/sh
          primaryGroup: ops
          groups: [wheel, adm]
          passwordHash: $6$salt$hash
          sshAuthorizedKeys: [ssh-ed25519 BBBB, ssh-ed25519 AAAA]
          system: true
          noCreateHome: true
          noLogInit: true
          noUserGroup: true
        - {name: guest, shouldExist: false}
    storage:
      directories:
        - {path: /etc/app, mode: 0750, user: {name: ada}, group: {id: 2000}}
      files:
        - {path: /etc/hosts, append: [{source: "data:,192.0.2.1%20db%0A"}]}
        - {path: /etc/app/app.conf, mode: 0600, user: {id: 1500}, group: {name: ops}, contents: {source: "data:,on"}}
      links:
        - {path: /etc/localtime, target: ../usr/share/zoneinfo/UTC}
        - {path: /etc/app/same.conf, target: /etc/app/app.conf, hard: true}
      disks:
        - {device: /dev/vdb, wipeTable: true, partitions: [{label: data, number: 1, sizeMiB: 0}]}
      raid:
        - {name: mirror, level: raid1, devices: [/dev/vdc, /dev/vdd]}
      luks:
        - {name: vault, device: /dev/md/mirror, keyFile: {source: "data:,key"}}
      filesystems:
        - {device: /dev/mapper/vault, format: xfs, path: /var/data}
    systemd:
      units:
        - {name: cups.service, mask: true}
        - name: app.service
          enabled: true
          contents: "[Service]\nExecStart=/bin/true\n[Install]\nWantedBy=multi-user.target\n"
          dropins:
            - {name: 20-old.conf, contents: ""}
            - {name: 10-nice.conf, contents: "[Service]\nNice=5\n"}
