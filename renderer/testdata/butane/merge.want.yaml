ignition:
  version: 3.5.0
  timeouts: {httpTotal: 5}
  proxy: {httpsProxy: "https://proxy.example.com", noProxy: [example.org]}
passwd: {users: [{name: ada}]}
systemd: {units: [{name: a.service, mask: true}]}
