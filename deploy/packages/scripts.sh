#!/bin/sh
# What both packages run, as deb and as rpm. deploy/build appends the package's name, which is also that of its program and its
# unit, and a call of one function. dpkg passes a word, and rpm the number of versions that will be installed.
#
# Nothing here starts what was not running, or deletes anything under /var/lib.
# shellcheck disable=SC2154 # name is appended.
set -e

# booted fails in an image that is being built.
booted() { [ -z "${DPKG_ROOT:-}" ] && [ -d /run/systemd/system ]; }

# runs_packaged fails if the unit runs another copy, as it does after first boot, or after an install without the package.
runs_packaged() {
  case $(systemctl show --property ExecStart "$name.service") in
  *"{ path=/usr/bin/$name "*) ;;
  *"{ path=$name "*) [ ! -e "/usr/local/bin/$name" ] ;;
  *) false ;;
  esac
}

postinstall() {
  case $1 in configure | [0-9]*) ;; *) return ;; esac
  # Where the tool is missing, systemd makes the user at the first boot.
  if [ "$name" = lockstep ] && command -v systemd-sysusers >/dev/null; then
    systemd-sysusers ${DPKG_ROOT:+"--root=$DPKG_ROOT"} lockstep.conf
  fi
  booted || return 0
  systemctl daemon-reload
  if ! systemctl --quiet is-active "$name.service"; then
    return
  elif ! runs_packaged; then
    echo "$name.service runs another copy of $name, and goes on doing so; \`systemctl cat $name\` shows which." >&2
  elif grep -qF "/$name.service" /proc/self/cgroup; then
    echo "A hook is upgrading $name, and a restart would kill it. The new version runs from the next start." >&2
  else
    # Debian's wrapper asks policy-rc.d first.
    "$(command -v deb-systemd-invoke || echo systemctl)" try-restart "$name.service" ||
      echo "$name.service did not start again; see \`journalctl -u $name\`." >&2
  fi
}

# updating says whether a daemon runs, and has gone further than waiting for a slot.
updating() {
  status=$(/usr/bin/lockstep-node status -o json 2>/dev/null) || return 1
  case $status in *'"phase": "PHASE_FETCHED"'*) return 1 ;; esac
  case $status in *'"running": true'*'"open": true'*) ;; *) return 1 ;; esac
}

preremove() {
  case $1 in remove | 0) ;; *) return ;; esac
  if ! booted; then
    units=${DPKG_ROOT:-}/etc/systemd/system
    grep -qs "^ExecStart=/usr/local/bin/" "$units/$name.service" || rm -f "$units/multi-user.target.wants/$name.service"
    return
  fi
  if [ -f "/etc/systemd/system/$name.service" ] || [ -d "/etc/systemd/system/$name.service.d" ]; then
    runs_packaged || return 0
  fi
  if [ "$name" = lockstep-node ] && updating; then
    echo "An update of this node is under way. Wait for it, or end it with \`lockstep node release\`." >&2
    echo "To remove the package all the same, first run \`systemctl stop lockstep-node\`." >&2
    exit 1
  fi
  systemctl --quiet disable --now "$name.service"
  # A guard that is armed has its own copy of the daemon, and stays to roll back. The daemon writes these units again.
  if [ "$name" = lockstep-node ] && [ ! -e /var/lib/lockstep/spare/lockstep-node ]; then
    for unit in lockstep-guard.timer lockstep-guard.service lockstep-early.service; do
      [ ! -f "/etc/systemd/system/$unit" ] || { systemctl --quiet disable "$unit" && rm "/etc/systemd/system/$unit"; }
    done
  fi
}

postremove() {
  case $1 in remove | 0) ! booted || systemctl daemon-reload ;; esac
}
