package image

// Follows bootc-dev/bootc, crates/lib/src: cli.rs at 1b391532, deploy.rs at ae4f2c58, status.rs at 0307111c,
// spec.rs at 0991d846 and bootc_kargs.rs at 193fd3b4.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

var bootcStandIn = map[string]standInCommand{
	"status":   {"--format= --format-version=", 0, (*world).bootcStatus},
	"switch":   {"--quiet --enforce-container-sigpolicy", 1, (*world).bootcSwitch},
	"rollback": {run: (*world).bootcRollback},
}

// bootcRollbackIndex is that of the first deployment that is neither staged nor booted.
func (w *world) bootcRollbackIndex() int {
	return slices.IndexFunc(w.Deployments, func(d worldDeployment) bool { return !d.Booted && !d.Staged })
}

func (w *world) bootcStatus(c call) error {
	if c.value("--format") != "json" || c.value("--format-version") != "1" {
		return w.misuse("bootc status in another format")
	}
	rollback := w.bootcRollbackIndex()
	status := object{"staged": nil, "rollback": nil, "rollbackQueued": encoded(rollback >= 0 && rollback < w.booted())}
	var others []object
	for i, d := range w.Deployments {
		switch entry := w.bootcEntry(d); {
		case d.Staged:
			status["staged"] = encoded(entry)
		case d.Booted:
			status["booted"] = encoded(entry)
		case i == rollback:
			status["rollback"] = encoded(entry)
		default:
			others = append(others, entry)
			status["otherDeployments"] = encoded(others)
		}
	}
	fmt.Printf(`{"apiVersion":"org.containers.bootc/v1","kind":"BootcHost","status":%s}`, encoded(status))
	return nil
}

func (w *world) bootcEntry(d worldDeployment) object {
	entry := object{
		"image": nil, "incompatible": encoded(len(d.Packages) > 0), "pinned": encoded(false), "downloadOnly": encoded(d.Locked),
		"ostree": encoded(object{"checksum": encoded(d.Commit), "deploySerial": encoded(d.Serial), "stateroot": encoded("default")}),
	}
	if d.Reference == "" || len(d.Packages) > 0 {
		return entry
	}
	check, name, _ := strings.Cut(d.Reference, "docker://")
	image := object{"image": encoded(name), "transport": encoded("registry")}
	if remote, ok := strings.CutPrefix(check, "ostree-remote-image:"); ok {
		image["signature"] = encoded(object{"ostreeRemote": encoded(strings.TrimSuffix(remote, ":"))})
	} else if check == "ostree-image-signed:" {
		image["signature"] = encoded("containerPolicy")
	}
	entry["image"] = encoded(object{"image": encoded(image), "imageDigest": encoded(w.Commits[d.Base].Digest)})
	return entry
}

func (w *world) bootcSwitch(c call) error {
	reference := "ostree-unverified-image:docker://" + c.operands[0]
	if c.has("--enforce-container-sigpolicy") {
		reference = "ostree-image-signed:docker://" + c.operands[0]
	}
	booted := w.Deployments[w.booted()]
	if len(booted.Packages) > 0 {
		return errors.New("the deployment has local rpm-ostree modifications")
	}
	current := booted
	if w.Deployments[0].Staged {
		current = w.Deployments[0]
	}
	if reference == current.Reference {
		return nil
	}
	commit, err := w.pullImage(reference)
	if err != nil {
		return err
	}
	before, after := w.Commits[booted.Base].Arguments, w.Commits[commit].Arguments
	arguments := slices.Concat(notAmong(booted.Arguments, notAmong(before, after)), notAmong(after, before))
	err = w.stage(worldDeployment{Commit: commit, Base: commit, Reference: reference, Arguments: arguments})
	w.prune()
	return errors.Join(err, w.bootcAsksForReboot(commit))
}

func (w *world) bootcRollback(call) error {
	if w.Deployments[0].Staged {
		if err := w.drop(0); err != nil {
			return err
		}
	}
	rollback := w.bootcRollbackIndex()
	if rollback < 0 || w.Deployments[rollback].Reference == "" || len(w.Deployments[rollback].Packages) > 0 {
		return errors.New("there is no container image to roll back to")
	}
	commit := w.Deployments[rollback].Base
	w.moveFirst(max(rollback, w.booted()))
	return w.bootcAsksForReboot(commit)
}

func (w *world) bootcAsksForReboot(commit string) error {
	return w.write("run/reboot-required", "bootc: Reboot required for image: "+w.Commits[commit].Digest)
}
