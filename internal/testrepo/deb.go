package testrepo

import (
	"crypto/sha256"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"
)

// Debs adds packages to a flat apt repository, and returns their files. Its line is `deb [trusted=yes] ADDRESS ./`, or one with
// signed-by if it has a key.
func (r *Repository) Debs(packages ...Package) (files []string) {
	r.t.Helper()
	for _, p := range packages {
		files = append(files, r.deb(p))
	}
	all, err := filepath.Glob(r.Dir + "/*.deb")
	must(r.t, err)
	var index strings.Builder
	for _, file := range all {
		data, err := os.ReadFile(file)
		must(r.t, err)
		control, err := os.ReadFile(file + ".control")
		must(r.t, err)
		fmt.Fprintf(&index, "%sFilename: ./%s\nSize: %d\nSHA256: %x\n\n", control, filepath.Base(file), len(data), sha256.Sum256(data))
	}
	release := r.Dir + "/Release"
	// A web server tells a change by the second, so each Release must look later than the last.
	modified := time.Now().Add(-time.Hour)
	if last, err := os.Stat(release); err == nil {
		modified = last.ModTime()
	}
	write(r.t, r.Dir+"/Packages", index.String())
	write(r.t, release, fmt.Sprintf("Origin: Test\nLabel: %s\nDate: %s\nSHA256:\n %x %d Packages\n",
		r.Label, time.Now().UTC().Format(time.RFC1123), sha256.Sum256([]byte(index.String())), index.Len()))
	if r.Key != nil {
		r.Key.gpg(r.t, "--output", r.Dir+"/InRelease", "--clearsign", release)
	}
	if now := time.Now(); modified.Before(now) {
		modified = now
	}
	indexes, err := filepath.Glob(r.Dir + "/*Release")
	must(r.t, err)
	for _, file := range append(indexes, r.Dir+"/Packages") {
		must(r.t, os.Chtimes(file, time.Time{}, modified.Add(time.Second)))
	}
	return files
}

func (r *Repository) deb(p Package) string {
	r.t.Helper()
	root := r.t.TempDir() + "/root"
	p.lay(r.t, root)
	fields := append([]string{"Package: " + p.Name, "Version: " + p.Version, "Architecture: all", "Maintainer: Test <test@example.com>",
		"Description: a package for a test"}, p.Fields...)
	for _, kind := range []struct {
		field     string
		relations []string
	}{
		{"Depends", p.Depends}, {"Recommends", p.Recommends}, {"Conflicts", p.Conflicts}, {"Provides", p.Provides}, {"Replaces", p.Replaces},
	} {
		var spelled []string
		for _, relation := range kind.relations {
			if name, bound, ok := strings.Cut(relation, " "); ok {
				relation = name + " (" + bound + ")"
			}
			spelled = append(spelled, relation)
		}
		if spelled != nil {
			fields = append(fields, kind.field+": "+strings.Join(spelled, ", "))
		}
	}
	control := strings.Join(fields, "\n") + "\n"
	write(r.t, root+"/DEBIAN/control", control)
	if len(p.Conffiles) > 0 {
		write(r.t, root+"/DEBIAN/conffiles", strings.Join(slices.Sorted(maps.Keys(p.Conffiles)), "\n")+"\n")
	}
	for name, script := range map[string]string{"preinst": p.Preinst, "postinst": p.Postinst, "prerm": p.Prerm, "postrm": p.Postrm} {
		if script != "" {
			write(r.t, root+"/DEBIAN/"+name, "#!/bin/sh -e\n"+script+"\n")
		}
	}
	for name, contents := range p.Control {
		write(r.t, root+"/DEBIAN/"+name, contents)
	}
	file := filepath.Join(r.Dir, p.Name+"_"+strings.ReplaceAll(p.Version, ":", "_")+"_all.deb")
	run(r.t, "dpkg-deb", "--root-owner-group", "-Zgzip", "--build", root, file)
	write(r.t, file+".control", control)
	return file
}
