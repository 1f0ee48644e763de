ignition: {version: 3.5.0}
kernelArguments: {shouldExist: [nosmt], shouldNotExist: [quiet]}
passwd:
  users:
    - name: core
      sshAuthorizedKeys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAfirst, ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAsecond, ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAthird, ssh-rsa AAAAC3NzaC1lZDI1NTE5AAAAk]
storage:
  files:
    - {path: /etc/inline, mode: 384, contents: {source: "data:,a%20b%25%0A"}}
    - {path: /etc/empty, contents: {source: "data:,"}}
    - {path: /etc/number, contents: {source: "data:,0x1F"}}
    - {path: /etc/binary, contents: {source: "data:,%FF%00"}}
    - {path: /etc/truth, contents: {source: "data:,yes"}}
    - {path: /etc/kept}
    - {path: /etc/windows, contents: {source: "data:,%EF%BB%BFa%0D%0A%FF"}}
    - {path: /etc/packed, contents: {source: "data:,unpacked"}}
    - {path: /etc/appended, append: [{source: "data:,one"}, {source: "data:,two"}]}
    - {path: /opt/plain/a, mode: 0644, contents: {source: "data:,A"}}
    - {path: /opt/plain/run, mode: 0755, contents: {source: "data:,"}}
    - {path: /opt/plain/sub/b, mode: 0640, user: {name: core}, contents: {source: "data:,B"}}
    - {path: /opt/owned/b, mode: 0600, group: {id: 9}, contents: {source: "data:,B"}}
    - {path: /etc/containers/systemd/web@.container, mode: 0644, contents: {source: "data:,[Container]%0A"}}
    - {path: /etc/containers/systemd/web@8.0.container.d/port.conf, mode: 0644, contents: {source: "data:,[Unit]%0D%0A"}}
    - {path: /etc/containers/systemd/users/data.volume, mode: 0644, contents: {source: "data:,"}}
  directories:
    - {path: /opt/owned, mode: 0755, group: {id: 9}}
  links:
    - {path: /opt/plain/link, target: ../elsewhere, user: {id: 7}}
    - {path: /etc/containers/systemd/web@8.0.container, target: web@.container}
systemd:
  units:
    - name: a.service
      contents: "[Unit]\r\n"
      dropins: [{name: b.conf, contents: "[Unit]\r\n"}]
