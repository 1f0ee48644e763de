# nginx from Debian's package, with a site of its own. One apply installs, configures and starts it, and nothing reboots.
variant: lockstep
version: 1.0.0
name: 30-web-server
pools: [worker]
packages: [nginx]
storage:
  files:
    # /etc/nginx is a well-known path: a change is checked with nginx -t, and then nginx reloads.
    - path: /etc/nginx/conf.d/site.conf
      contents:
        inline: |
          server {
              listen 80 default_server;
              root /srv/site;
          }
    - path: /etc/nginx/sites-enabled/default
      absent: true
    # For a page of each host's own, add `template: true`, and write {{ .Node.Name }}, {{ .Values.NAME }} or {{ secret "NAME" }}.
    - path: /srv/site/index.html
      group: {name: www-data} # nginx's workers must be able to read it.
      mode: 0640
      contents: {inline: "Hello\n"}
      on_change: none
systemd:
  units:
    - {name: nginx.service, enabled: true}
