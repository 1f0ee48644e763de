# What every Debian server has: an admin, sudo, sshd, the journal and a timer. None of it needs a reboot.
variant: lockstep
version: 1.0.0
name: 10-baseline
pools: [worker, master]
packages:
  - sudo
  - {name: telnet, absent: true}
passwd:
  users:
    - name: ann
      shell: /bin/bash
      # Copy your public key to this file, beside the config. SSH passwords are turned off below.
      ssh_authorized_keys_local: [ann.pub]
      ssh_keys_exclusive: true
storage:
  files:
    # These are well-known paths, so each has its check and its action.
    - path: /etc/sudoers.d/ann
      mode: 0440
      contents: {inline: "ann ALL=(ALL) NOPASSWD: ALL\n"}
    - path: /etc/ssh/sshd_config.d/10-keys-only.conf
      contents: {inline: "PasswordAuthentication no\n"}
    - path: /etc/systemd/journald.conf.d/10-size.conf
      contents: {inline: "[Journal]\nSystemMaxUse=1G\n"}
    # Any other path says for itself how it is checked, and what follows a change.
    - path: /usr/local/sbin/report-disks
      mode: 0755
      contents:
        inline: |
          #!/bin/sh
          df -h --local
      check: [sh, -n, /usr/local/sbin/report-disks]
      on_change: none
systemd:
  units:
    - name: report-disks.service
      contents: |
        [Service]
        Type=oneshot
        ExecStart=/usr/local/sbin/report-disks
    - name: report-disks.timer
      enabled: true
      contents: |
        [Timer]
        OnCalendar=daily

        [Install]
        WantedBy=timers.target
