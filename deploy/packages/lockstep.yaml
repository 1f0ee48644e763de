# For nfpm. Sources are relative to the folder that deploy/build prepares.
name: lockstep
arch: ${ARCH}
version: ${VERSION}
section: admin
maintainer: The Lockstep authors
homepage: https://github.com/lockstep-fleet/lockstep
license: Apache-2.0
description: |-
  Command line and server for changing the OS of a fleet
  Lockstep rolls files, units, users, kernel arguments and OS images out to
  Linux machines, a few at a time. The server runs only once it is enabled.
recommends: [ca-certificates]
suggests: [lockstep-node]
rpm:
  buildhost: localhost
scripts:
  postinstall: lockstep.postinstall
  preremove: lockstep.preremove
  postremove: lockstep.postremove
contents:
  - {src: "linux-${ARCH}/lockstep", dst: /usr/bin/lockstep, expand: true}
  - {src: systemd/lockstep.service, dst: /usr/lib/systemd/system/lockstep.service}
  - {src: systemd/lockstep.preset, dst: /usr/lib/systemd/system-preset/90-lockstep.preset}
  - {src: systemd/lockstep.sysusers, dst: /usr/lib/sysusers.d/lockstep.conf}
  - {src: server.env, dst: /etc/lockstep/server.env, type: config|noreplace, file_info: {mode: 0600}}
  - {src: lockstep.bash, dst: /usr/share/bash-completion/completions/lockstep}
  - {src: lockstep.fish, dst: /usr/share/fish/vendor_completions.d/lockstep.fish}
  - {src: lockstep.zsh, dst: /usr/share/zsh/vendor-completions/_lockstep, packager: deb}
  - {src: lockstep.zsh, dst: /usr/share/zsh/site-functions/_lockstep, packager: rpm}
  - {src: LICENSE, dst: /usr/share/doc/lockstep/copyright, packager: deb}
  - {src: LICENSE, dst: /usr/share/licenses/lockstep/LICENSE, type: license, packager: rpm}
