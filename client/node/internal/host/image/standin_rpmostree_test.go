package image

// Follows coreos/rpm-ostree: the kargs, rebase, cancel and pkg builtins at 00cd0878, override at 01c51592, db list at
// be45a74d, rpmostreed-transaction-types.cxx at 9b6f0198, rpmostreed-deployment-utils.cxx at 42ea8747 and
// rpmostree-sysroot-core.cxx at 5c0b6453. With a recent ostree it locks as releases since May 2024 do.

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

var rpmOSTreeStandIn = map[string]standInCommand{
	"status": {"--json", 0, (*world).rpmStatus},
	"reload": {run: func(*world, call) error { return nil }},
	"db list": {operands: 1, run: func(w *world, c call) error {
		image, known := w.Commits[c.operands[0]]
		if !known {
			return errors.New("no such commit")
		}
		fmt.Println("ostree commit:", c.operands[0])
		for _, name := range image.Packages {
			fmt.Printf(" %s-1.2-3.el9.x86_64\n", name)
		}
		return nil
	}},
	"rebase": {"--experimental --bypass-driver --install= --uninstall= --download-only --lock-finalization", 1, transaction((*world).rpmRebase)},
	"install": {"--allow-inactive --uninstall= --download-only --lock-finalization", -1, transaction(func(w *world, c call) error {
		c.flags["--install"] = c.operands
		return w.rpmDeploy(c, nil)
	})},
	"uninstall": {"--lock-finalization", -1, transaction(func(w *world, c call) error {
		c.flags["--uninstall"] = c.operands
		return w.rpmDeploy(c, nil)
	})},
	"override remove": {"--install= --lock-finalization", -1, transaction(func(w *world, c call) error {
		return w.rpmDeploy(c, func(d *worldDeployment) error {
			if absent := notAmong(c.operands, notAmong(w.Commits[d.Base].Packages, d.Removals)); len(absent) > 0 {
				return fmt.Errorf("not in the image: %s", absent)
			}
			d.Removals = slices.Concat(d.Removals, c.operands)
			return nil
		})
	})},
	"override reset": {"--uninstall= --lock-finalization", -1, transaction(func(w *world, c call) error {
		return w.rpmDeploy(c, func(d *worldDeployment) error {
			if absent := notAmong(c.operands, d.Removals); len(absent) > 0 {
				return fmt.Errorf("not overridden: %s", absent)
			}
			d.Removals = notAmong(d.Removals, c.operands)
			return nil
		})
	})},
	"kargs": {"--delete= --append= --lock-finalization", 0, transaction((*world).rpmKargs)},
	"cleanup": {"--pending", 0, transaction(func(w *world, c call) (err error) {
		for c.has("--pending") && w.booted() > 0 {
			err = errors.Join(err, w.drop(0))
		}
		w.prune()
		return err
	})},
	"rollback": {run: transaction(func(w *world, _ call) error {
		if len(w.Deployments) == 1 || w.Deployments[0].Staged {
			return errors.New("there is nothing to roll back to, or a deployment is staged")
		}
		if booted := w.booted(); booted == len(w.Deployments)-1 {
			w.moveFirst(booted)
		} else {
			w.moveFirst(booted + 1)
		}
		return nil
	})},
}

func transaction(run func(*world, call) error) func(*world, call) error {
	return func(w *world, c call) error {
		if w.Busy > 0 {
			return errors.New("a transaction is in progress")
		}
		return run(w, c)
	}
}

func (w *world) rpmStatus(c call) error {
	if !c.has("--json") {
		return w.misuse("rpm-ostree status as text")
	}
	var deployments []object
	for _, d := range w.Deployments {
		entry := object{
			"id": encoded("default-" + d.id()), "osname": encoded("default"), "checksum": encoded(d.Commit), "serial": encoded(d.Serial),
			"booted": encoded(d.Booted), "staged": encoded(d.Staged),
			"requested-packages": encoded(append([]string{}, d.Packages...)), "requested-base-removals": encoded(append([]string{}, d.Removals...)),
		}
		if d.Base != d.Commit {
			entry["base-checksum"] = encoded(d.Base)
		}
		if d.Reference != "" {
			entry["container-image-reference"] = encoded(d.Reference)
			entry["container-image-reference-digest"] = encoded(w.Commits[d.Base].Digest)
		} else {
			entry["origin"], entry["gpg-enabled"] = encoded(d.Refspec), encoded(strings.Index(d.Refspec, ":") > 0)
		}
		deployments = append(deployments, entry)
	}
	status := object{"deployments": encoded(deployments), "transaction": nil, "cached-update": nil, "update-driver": nil}
	if w.Driver != "" {
		status["update-driver"] = encoded(object{"driver-name": encoded(w.Driver), "driver-sd-unit": encoded(strings.ToLower(w.Driver) + ".service")})
	}
	if w.Busy > 0 {
		status["transaction"] = encoded([]string{"Rebase", ":1.7", "/"})
		if w.Busy--; w.Busy == 0 && w.Leftover != nil {
			if err := w.rpmStage(*w.Leftover, true); err != nil {
				return err
			}
		}
	}
	fmt.Printf("%s\n", encoded(status))
	return nil
}

func (w *world) rpmRebase(c call) error {
	if slices.Contains(w.Running, strings.ToLower(w.Driver)+".service") && !c.has("--bypass-driver") {
		return fmt.Errorf("%s is in charge of updates; see --bypass-driver", w.Driver)
	}
	target := c.operands[0]
	return w.rpmDeploy(c, func(d *worldDeployment) (err error) {
		if target == d.Reference || target == d.Refspec {
			return errors.New("the deployment has that origin already")
		}
		if strings.HasPrefix(target, "ostree-") {
			d.Reference, d.Refspec = target, ""
			d.Base, err = w.pullImage(target)
			return err
		}
		_, commit, _ := strings.Cut(target, ":")
		if _, known := w.Commits[commit]; !known {
			return errors.New("no such commit")
		}
		d.Reference, d.Refspec, d.Base = "", target, commit
		return w.download(commit)
	})
}

// rpmDeploy changes the first deployment. Packages to add are checked against its image before that changes.
func (w *world) rpmDeploy(c call, edit func(*worldDeployment) error) error {
	d, install, uninstall := w.Deployments[0], c.flags["--install"], c.flags["--uninstall"]
	if absent := notAmong(uninstall, d.Packages); len(absent) > 0 {
		return fmt.Errorf("not requested: %s", absent)
	}
	d.Packages = notAmong(d.Packages, uninstall)
	if twice := among(install, d.Packages); len(twice) > 0 {
		return fmt.Errorf("requested already: %s", twice)
	}
	if there := among(install, w.Commits[d.Base].Packages); len(there) > 0 && !c.has("--allow-inactive") {
		return fmt.Errorf("the image has %s; see --allow-inactive", there)
	}
	d.Packages = slices.Concat(d.Packages, install)
	if edit != nil {
		if err := edit(&d); err != nil {
			return err
		}
	}
	base := w.Commits[d.Base].Packages
	// A command that only takes away works from the cache.
	if len(install) > 0 || d.Base != w.Deployments[0].Base {
		if err := w.resolve(&d, notAmong(d.Packages, base)); err != nil {
			return err
		}
	}
	if c.has("--download-only") {
		return nil
	}
	kernels := among([]string{"kernel-core", "kernel-rt-core", "kernel-64k-core"}, slices.Concat(notAmong(base, d.Removals), d.Packages))
	if len(kernels) != 1 {
		return fmt.Errorf("a deployment needs one kernel, not %s", kernels)
	}
	if d.Commit = d.Base; len(d.Packages)+len(d.Removals) > 0 {
		d.Commit = hashOf(slices.Concat([]string{d.Base, d.PackagesFrom}, d.Packages, d.Removals)...)
	}
	return w.rpmStage(d, c.has("--lock-finalization"))
}

func (w *world) resolve(d *worldDeployment, packages []string) (err error) {
	if d.PackagesFrom, err = w.extensionsRepository(); err != nil {
		return err
	}
	packages = notAmong(packages, w.Registry[d.PackagesFrom].Packages)
	if absent := notAmong(packages, w.Repositories); len(absent) > 0 {
		return fmt.Errorf("no repository has %s", absent)
	}
	for _, name := range packages {
		err = errors.Join(err, w.download(name))
	}
	return err
}

func (w *world) rpmStage(d worldDeployment, lock bool) error {
	if d.Locked = lock && w.OSTree != oldOSTree; lock && !d.Locked {
		if err := w.write(worldLockFile, ""); err != nil {
			return err
		}
	}
	defer w.prune()
	return w.stage(d)
}

func (w *world) rpmKargs(c call) error {
	d := w.Deployments[0]
	if !c.has("--delete") && !c.has("--append") {
		fmt.Println(strings.Join(slices.Insert(slices.Clone(d.Arguments), 1, "ostree=/ostree/boot.1/default/"+d.Base+"/0"), " "))
		return nil
	}
	d.Arguments = w.words(d.Arguments)
	for _, argument := range c.flags["--delete"] {
		index := slices.Index(d.Arguments, argument)
		if index < 0 {
			return fmt.Errorf("there is no argument %s", argument)
		}
		d.Arguments = slices.Delete(d.Arguments, index, index+1)
	}
	d.Arguments = append(d.Arguments, c.flags["--append"]...)
	return w.rpmStage(d, c.has("--lock-finalization"))
}
