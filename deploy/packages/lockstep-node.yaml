# For nfpm. Sources are relative to the folder that deploy/build prepares.
name: lockstep-node
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The Lockstep authors
homepage: https://github.com/lockstep-fleet/lockstep
license: Apache-2.0
description: |-
  Daemon that keeps a machine on its Lockstep config
  It applies the changes that a Lockstep server grants, and rolls back those
  that fail. It runs only once "lockstep-node install" has joined a fleet.
depends: [systemd]
recommends: [ca-certificates]
rpm:
  buildhost: localhost
scripts:
  postinstall: lockstep-node.postinstall
  preremove: lockstep-node.preremove
  postremove: lockstep-node.postremove
contents:
  - {src: "linux-${ARCH}/lockstep-node", dst: /usr/bin/lockstep-node, expand: true}
  - {src: systemd/lockstep-node.service, dst: /usr/lib/systemd/system/lockstep-node.service}
  - {src: systemd/lockstep-node.preset, dst: /usr/lib/systemd/system-preset/90-lockstep-node.preset}
  - {dst: /etc/lockstep/hooks/drain.d, type: dir}
  - {dst: /etc/lockstep/hooks/pre-reboot.d, type: dir}
  - {dst: /etc/lockstep/hooks/health.d, type: dir}
  - {dst: /etc/lockstep/hooks/undrain.d, type: dir}
  - {src: lockstep-node.bash, dst: /usr/share/bash-completion/completions/lockstep-node}
  - {src: lockstep-node.fish, dst: /usr/share/fish/vendor_completions.d/lockstep-node.fish}
  - {src: lockstep-node.zsh, dst: /usr/share/zsh/vendor-completions/_lockstep-node, packager: deb}
  - {src: lockstep-node.zsh, dst: /usr/share/zsh/site-functions/_lockstep-node, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/lockstep-node/copyright, packager: deb}
  - {src: LICENSE, dst: /usr/share/licenses/lockstep-node/LICENSE, type: license, packager: rpm}
