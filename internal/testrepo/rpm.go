package testrepo

import (
	"fmt"
	"os"
	"path/filepath"
	"strings"
)

// RPMs adds packages to a dnf repository, and returns their files. It needs gpgcheck=0 unless it has a key.
func (r *Repository) RPMs(packages ...Package) (files []string) {
	r.t.Helper()
	for _, p := range packages {
		files = append(files, r.rpm(p))
	}
	run(r.t, "createrepo_c", "--quiet", "--no-database", "--workers=1", r.Dir)
	advisories, err := filepath.Glob(r.Dir + "/*.advisory")
	must(r.t, err)
	if len(advisories) > 0 {
		write(r.t, r.Dir+"/updateinfo.xml", "<updates>"+run(r.t, "cat", advisories...)+"</updates>")
		run(r.t, "modifyrepo_c", r.Dir+"/updateinfo.xml", r.Dir+"/repodata")
	}
	return files
}

func (r *Repository) rpm(p Package) string {
	r.t.Helper()
	top := r.t.TempDir()
	p.lay(r.t, top+"/files")
	epoch, rest, ok := strings.Cut(p.Version, ":")
	if !ok {
		epoch, rest = "0", p.Version
	}
	version, release, _ := strings.Cut(rest, "-")
	spec := append([]string{"Name: " + p.Name, "Version: " + version, "Release: " + release, "Summary: a package for a test",
		"License: none", "BuildArch: noarch", "AutoReqProv: no"}, p.Fields...)
	if ok {
		spec = append(spec, "Epoch: "+epoch)
	}
	for tag, relations := range map[string][]string{
		"Requires": p.Depends, "Recommends": p.Recommends, "Conflicts": p.Conflicts, "Provides": p.Provides, "Obsoletes": p.Replaces,
	} {
		for _, relation := range relations {
			spec = append(spec, tag+": "+relation)
		}
	}
	spec = append(spec, "%description", "%install", "mkdir -p %{buildroot}", "cp -a "+top+"/files/. %{buildroot}")
	for section, script := range map[string]string{"%pre": p.Preinst, "%post": p.Postinst, "%preun": p.Prerm, "%postun": p.Postrm} {
		if script != "" {
			spec = append(spec, section, "set -e", strings.ReplaceAll(script, "%", "%%"))
		}
	}
	spec = append(spec, "%files")
	for _, files := range []map[string]string{p.Files, p.Links} {
		for name := range files {
			spec = append(spec, name)
		}
	}
	for name := range p.Conffiles {
		spec = append(spec, "%config(noreplace) "+name)
	}
	write(r.t, top+"/spec", strings.Join(spec, "\n")+"\n")
	name := fmt.Sprintf("%s-%s-%s.noarch.rpm", p.Name, version, release)
	run(r.t, "rpmbuild", "--quiet", "-bb", "-D", "_topdir "+top, "-D", "_rpmdir "+r.Dir, "-D", "_rpmfilename "+name,
		"-D", "__os_install_post %{nil}", "-D", "__check_files %{nil}", "-D", "_binary_payload w1.gzdio", top+"/spec")
	file := filepath.Join(r.Dir, name)
	if r.Key != nil {
		run(r.t, "rpmsign", "--addsign", "-D", "__gpg /usr/bin/gpg", "-D", "_gpg_path "+r.Key.home, "-D", "_gpg_name test",
			"-D", "_openpgp_sign_id test", file)
	}
	if p.Security {
		must(r.t, os.WriteFile(file+".advisory", fmt.Appendf(nil, advisory, p.Name, epoch, version, release, name), 0o644))
	}
	return file
}

const advisory = `<update from="test" status="final" type="security" version="1"><id>TEST-%[1]s-%[3]s</id><title>test</title>
<issued date="2020-01-01 00:00:00"/><pkglist><collection><name>test</name>
<package name="%[1]s" epoch="%[2]s" version="%[3]s" release="%[4]s" arch="noarch"><filename>%[5]s</filename></package>
</collection></pkglist></update>
`
