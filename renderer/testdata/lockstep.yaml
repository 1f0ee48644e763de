variant: lockstep
version: 1.0.0
name: 30-web
pools: [web, worker]
on_change: [{reload: nginx}]
packages:
  - nginx
  - {name: libfoo1, version: 1.10}
  - {name: telnet, absent: true}
passwd:
  users:
    - {name: ann, groups: [sudo], ssh_keys_exclusive: true, ssh_authorized_keys: [ssh-ed25519 AAAAC3NzaC1lZDI1NTE5AAAAIAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAAA]}
    - {name: bob, ssh_keys_exclusive: false}
storage:
  files:
    - path: /etc/nginx/conf.d/app.conf
      mode: 0640
      contents:
        inline: |
          server_name {{ not a template }};
      check: [nginx, -t]
    - path: /etc/app/db.password
      contents: {inline: x}
      on_change: [drain, {restart: app}, {run: [/usr/bin/notify, "", 1.10, "no"]}]
    - {path: /etc/nginx/sites-enabled/default, absent: true}
  directories:
    - {path: /srv/app, on_change: none}
  links:
    - {path: /etc/app/current, target: /srv/app, on_change: reboot}
systemd:
  units:
    - name: app.service
      enabled: true
      contents: |
        [Service]
        ExecStart=/usr/bin/app
        [Install]
        WantedBy=multi-user.target
      dropins:
        - {name: 10-limits.conf, contents: "[Service]\nNice=5\n"}
    - name: getty@tty9.service
      mask: true
